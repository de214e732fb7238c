"""Data with gaps or weights. A gap is an entry of weight 0."""

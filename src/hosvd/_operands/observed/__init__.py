"""Data with gaps: only some entries are observed, and the others are unknown."""

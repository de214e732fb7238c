"""Which process holds which entries of a tensor, and sums over entries that are spread in that way."""

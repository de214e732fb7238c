"""The regression suite: `make bench-quick` runs it once, and `make bench-compare` compares two commits."""

"""Lossy compression: a Tucker model whose numbers are rounded and entropy-coded, read back as a lazy array."""

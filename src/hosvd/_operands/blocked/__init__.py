"""Tensors that are read block by block: from disk, or on several processes."""

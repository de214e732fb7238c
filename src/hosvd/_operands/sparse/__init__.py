"""Sparse tensors, whose absent entries are zeros."""

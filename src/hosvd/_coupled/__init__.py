"""Coupled CP: several tensors and matrices whose modes of one name have one factor."""

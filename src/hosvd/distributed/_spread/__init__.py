"""Operands for a tensor of any kind whose parts stay on their processes, with no network of nodes above them."""

"""The one validator of input, and the operands that solvers work against."""

"""Operands: the data as the solvers see it, whatever its storage. Each kind of storage has a folder."""

"""Processes and the messages between them, on MPI or in one process. Nothing here knows of tensors."""

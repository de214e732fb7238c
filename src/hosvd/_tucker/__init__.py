"""The Tucker model and its solvers."""

"""The CP model, its solvers and its diagnostics."""

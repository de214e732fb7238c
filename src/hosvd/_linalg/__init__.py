"""Matrix computations on the compiled kernels."""

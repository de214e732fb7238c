"""Tensor files: FROSTT and Tensor Toolbox text, the formats of NumPy, SciPy and MATLAB, and those of simulations."""

"""Tensor files: FROSTT and Tensor Toolbox text, NumPy's and SciPy's binary formats, and MATLAB's."""

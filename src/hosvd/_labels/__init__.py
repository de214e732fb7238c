"""The names of a tensor's modes and the labels of its indices: where they come from, and how inputs are aligned.

Solvers work by position. A public function calls `strip_labels` on its inputs, works on the plain arrays, and
gives the `Modes` to its result. No module here imports pandas or xarray until it is given labels to work on.
"""

"""Subsets of the data, for judging a model: some slices, all but some cells, and the misfit in each."""

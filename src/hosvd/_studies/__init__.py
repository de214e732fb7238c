"""Thin layers over the solvers for whole studies: filling gaps, centring and scaling, and the bootstrap."""

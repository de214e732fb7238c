"""MATLAB's `.mat` files. Each version's reader gives a tree of values, in which `reading` finds the tensor."""

"""What Tucker and CP models, and their solvers, have in common."""

"""`impute`: a weighted mean of CP models, corrected by kriging, with every choice made on held-out entries."""

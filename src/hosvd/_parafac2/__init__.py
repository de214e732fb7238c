"""PARAFAC2: a CP model whose second factor differs from slice to slice, but keeps its cross-product."""

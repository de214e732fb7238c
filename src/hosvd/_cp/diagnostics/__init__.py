"""Judging a CP model: its rank, its likeness to another, its outliers and its uniqueness."""

"""Lossy compression: each part of an array is a rounded Tucker model or predicted whole numbers, entropy-coded."""

"""Measuring recommenders on taggings that were held out from their training data."""

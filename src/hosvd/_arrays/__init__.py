"""What an input is, and how its values are read and checked. Nothing here knows of models."""

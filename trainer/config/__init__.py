"""A run's settings: their schema, their file and their defaults."""

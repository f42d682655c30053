"""Trains students and mBART from a logit cache or a corpus, and translates with the result."""

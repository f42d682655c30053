"""Engines turn token sequences into the hidden states at their target positions."""

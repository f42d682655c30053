"""Filling a logit cache, in this process or on a cluster."""

"""Measuring a teacher, and checking a cache against it."""

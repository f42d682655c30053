"""Translating by prompting the teacher."""

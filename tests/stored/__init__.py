"""A cache and a run of each released format, which every later release must open. An archive is never rewritten.

To add the next format's: python -m tests.stored format-2
"""

# Width, heads, feed-forward width and layers: a `tiny` that is small enough to commit.
STORED_SIZE = (8, 2, 16, 1, 1)

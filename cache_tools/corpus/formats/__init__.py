"""One reader for each file format. Each yields pairs, and the rows that it skips."""

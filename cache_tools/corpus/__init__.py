"""The one corpus reader. Start at `reader.read_corpus`."""

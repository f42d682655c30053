"""From caches and corpora to batches: sources, held-out sets, encoding and order."""

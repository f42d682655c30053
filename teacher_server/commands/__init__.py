"""The `teacher` and `precompute-logits` commands. They only parse flags and print."""

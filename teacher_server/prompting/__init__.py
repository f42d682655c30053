"""From sentence pairs to the token ids that the teacher reads."""

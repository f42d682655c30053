"""The teacher as an HTTP service, and the client behind `precompute-logits --server`."""

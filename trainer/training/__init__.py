"""The one training loop, with its update, validation and checkpoints."""

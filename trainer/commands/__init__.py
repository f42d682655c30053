"""The `nmt` command. It only parses flags and prints."""

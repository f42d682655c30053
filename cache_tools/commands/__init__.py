"""The `logit-cache` command, and what every command shares: its flags, its errors and its HTML pages."""

"""Runs an LLM over a parallel corpus and fills a logit cache, as a command or as a service."""

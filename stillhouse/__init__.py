"""From an LLM and a few thousand sentence pairs to a small translator. docs/python.md describes these names."""

from cache_tools import UserError
from stillhouse.api import Translator, precompute, run, train
from stillhouse.result import Result

__all__ = ["Result", "Translator", "UserError", "precompute", "run", "train"]

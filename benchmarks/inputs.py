"""The corpora and the stand-in models that `make bench` runs on."""

from dataclasses import dataclass
from pathlib import Path

from cache_tools.corpus.pairs import Corpus
from cache_tools.corpus.reader import read_corpus
from cache_tools.storage import durable

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Each one's files under DATA, and its direction. docs/benchmarks.md says where they come from.
CORPORA = {
    "captions": ("multi30k/train", "de", "en"),
    "news": ("wmt-news-en-de/train", "de", "en"),
    "Chinese": ("tatoeba-en-zh/train", "zh", "en"),
    "Hindi": ("tico19-en-hi/all", "en", "hi"),
}


@dataclass(frozen=True)
class Text:
    name: str
    files: tuple[str, str]
    languages: tuple[str, str]

    def sample(self, pairs: int) -> Corpus:
        return read_corpus(self.files, *self.languages, sample=pairs)

    def as_arguments(self) -> list[str]:
        return [*self.files, "--source-lang", self.languages[0], "--target-lang", self.languages[1]]

    def as_settings(self, pairs: int) -> dict:
        source, target = self.languages
        return {"corpus": {"corpus": list(self.files), "sample": pairs}, "source_lang": source, "target_lang": target}


@dataclass(frozen=True)
class Inputs:
    data: Path
    kept: Path  # for models, which later runs reuse
    scratch: Path

    def text(self, name: str) -> Text:
        stem, *languages = CORPORA[name]
        return Text(name, tuple(f"{self.data / stem}.{language}" for language in languages), tuple(languages))

    def built(self, name: str, build) -> str:
        if not (folder := self.kept / name).exists():
            with durable.replacing_folder(folder) as new:
                build(new)
        return str(folder)

    @property
    def llama(self) -> str:
        """Llama-3.2-1B's shape and tokenizer, with random weights."""
        from benchmarks.shapes import LLAMA_1B
        from tests.teachers import llama3_teacher

        return self.built("llama-1b", lambda folder: llama3_teacher(folder, **LLAMA_1B, dtype="bfloat16"))

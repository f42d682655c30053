"""The share of mBART's target positions that a teacher's tokens can be aligned with.

    python -m benchmarks.alignment TEACHER MBART valid.en valid.hi valid.mn valid.vi valid.zh

Each file is named for its language. Both models' tokenizers are all that matters, so their weights may be random.
"""

import tempfile
from pathlib import Path

import typer

from cache_tools import open_cache
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import read_sentences
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import TeacherRequest
from trainer.config.schema import RunConfig
from trainer.data.encoded import NO_TEACHER
from trainer.data.sources import Direction, Source
from trainer.models.mbart import Mbart


def main(teacher: str, mbart: str, files: list[Path]) -> None:
    texts = {file.suffix[1:]: [pair.source.strip() for pair in read_sentences(str(file))] for file in files}
    corpus, direction = (
        Corpus((Pair(0, "x", text) for own in texts.values() for text in own), ""),
        Direction("de", "en"),
    )
    family = Mbart(RunConfig(out="unused", model=mbart), [Source("", direction, corpus, "")], ())
    with tempfile.TemporaryDirectory() as scratch:
        with open_teacher(TeacherRequest(teacher)) as model:  # a one-pair cache carries the tokenizer
            list(Precompute(model, Corpus([corpus[0]], ""), CacheRequest(*direction, tail_rank=0), Path(scratch)).run())
        cache = open_cache(scratch)
        mapping = family.teacher_map(cache, direction)
    for language, sentences in texts.items():
        targets = family.encode([Pair(0, "x", text) for text in sentences], direction).targets()
        rows = zip(sentences, cache.tokenizer.encode(sentences), targets, strict=True)
        modes = [mode for text, ids, own in rows for mode in mapping.align(text, [*ids, cache.manifest.eos_id], own)[1]]
        print(f"{language}  {1 - modes.count(NO_TEACHER) / len(modes):.1%} of {len(modes):,} positions")


if __name__ == "__main__":
    typer.run(main)

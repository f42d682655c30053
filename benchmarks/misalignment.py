"""The share of deliberately misaligned pairs that `logit-cache report` puts in its worst tenth.

python -m benchmarks.misalignment train.de train.en
"""

import random
import tempfile
from statistics import fmean, quantiles

import typer

from cache_tools import open_cache
from cache_tools.commands.pages.cache_report import CacheReport
from cache_tools.corpus.pairs import Corpus
from cache_tools.corpus.reader import read_corpus
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import TeacherRequest


def main(
    corpus: list[str],
    source_lang: str = "de",
    target_lang: str = "en",
    teacher: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    limit: int = 4000,
) -> None:
    pairs = list(read_corpus(corpus, source_lang, target_lang, limit=limit))
    shuffled = random.Random(1).sample(range(len(pairs)), len(pairs) // 20)
    targets = [pairs[at].target for at in shuffled]
    for at, target in zip(shuffled, targets[1:] + targets[:1], strict=True):
        pairs[at] = pairs[at]._replace(target=target)
    with tempfile.TemporaryDirectory() as folder, open_teacher(TeacherRequest(teacher)) as model:
        request = CacheRequest(source_lang, target_lang, tail_rank=0)
        list(Precompute(model, Corpus(pairs, "shuffled"), request, folder).run())
        worst = CacheReport.of(open_cache(folder), len(pairs) // 10).least_likely
    lines = {pairs[at].line for at in shuffled}
    others = [len(row["target"].split()) for row in worst if row["line"] not in lines]
    caught, words = len(worst) - len(others), [len(pair.target.split()) for pair in pairs]
    print(f"{caught} of {len(shuffled)} shuffled pairs ({caught / len(shuffled):.1%}) are in the worst {len(worst)}")
    short = max(2, quantiles(words, n=5)[0])  # captions have no targets of one or two words
    there, overall = (fmean(count <= short for count in counts) for counts in (others, words))
    print(f"Up to {short:g} words: {there:.1%} of the others there, {overall:.1%} of all ({there / overall:.2f}×)")


if __name__ == "__main__":
    typer.run(main)

"""How a model copes with capitals, paragraphs, numbers and placeholders, on a corpus that it was not trained on.

python -m benchmarks.robustness RUN CORPUS...
"""

from pathlib import Path

import sacrebleu
import typer
from tabulate import tabulate

from cache_tools.corpus.pairs import batched
from cache_tools.corpus.reader import read_corpus
from trainer.evaluation.scoring import count_lost
from trainer.inference.loading import open_translator


def measure(translate, pairs):
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    ordinary, chrf = translate(sources), sacrebleu.CHRF(lowercase=True, references=[references])
    lost = count_lost(ordinary, pairs)
    rows = {"BLEU": sacrebleu.corpus_bleu(ordinary, [references]).score}
    rows |= {
        f"{name} kept, %": 100 - 100 * lost[f"lost_{name}"] / lost[name]
        for name in ("numbers", "placeholders")
        if lost[name]
    }
    for change in (str.upper, str.title, str.lower):
        changed = chrf.corpus_score(translate(list(map(change, sources))), None).score
        rows[f"chrF in {change.__name__} case, % of the ordinary"] = (
            100 * changed / chrf.corpus_score(ordinary, None).score
        )
    whole = [at for at, source in enumerate(sources) if source.endswith((".", "!", "?"))]

    def paragraphs(texts):
        return [" ".join(texts[at] for at in five) for five in batched(whole, 5)]

    together, alone = (
        sacrebleu.corpus_bleu(texts, [paragraphs(references)]).score
        for texts in (translate(paragraphs(sources)), paragraphs(ordinary))
    )
    return rows | {"BLEU of five sentences together, less alone": together - alone}


def main(run: Path, corpus: list[str]) -> None:
    translator = open_translator(run)
    settings = translator.settings
    pairs = list(read_corpus(corpus, settings.source_lang, settings.target_lang))

    def network_alone(texts):
        return [best.text for [best] in translator.network.search(texts, settings.beam, 1)]

    ours, raw = measure(translator.translate, pairs), measure(network_alone, pairs)
    print(
        tabulate(
            [(name, raw[name], ours[name]) for name in ours], ("", "The network alone", "Translated"), floatfmt=".1f"
        )
    )


if __name__ == "__main__":
    typer.run(main)

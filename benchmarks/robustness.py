"""How a student copes with capitals, paragraphs, names, numbers and placeholders, on a corpus that is new to it.

python -m benchmarks.robustness RUN CORPUS...
"""

from pathlib import Path

import regex
import sacrebleu
import typer
from tabulate import tabulate

from cache_tools.corpus.pairs import batched
from cache_tools.corpus.reader import read_corpus
from trainer.evaluation.scoring import count_lost
from trainer.inference.loading import open_translator
from trainer.inference.translate import KnownWords, translator_folder, word_hashes
from trainer.runs.run_folder import finished_model


def names_in(text):
    return {word for word in regex.findall(r"[\p{L}\p{M}]+", text) if word[0].isupper() and len(word) > 1}


def measure(translate, pairs, target_words):
    """A new name is a capitalised word that a source and its reference share, and that no training target had."""
    sources, references = [pair.source for pair in pairs], [pair.target for pair in pairs]
    ordinary, chrf = translate(sources), sacrebleu.CHRF(lowercase=True, references=[references])
    lost = count_lost(ordinary, pairs)
    rows = {"BLEU": sacrebleu.corpus_bleu(ordinary, [references]).score}
    rows |= {
        f"{name} kept, %": 100 - 100 * lost[f"lost_{name}"] / lost[name]
        for name in ("numbers", "placeholders")
        if lost[name]
    }
    kept = [
        name in names_in(translation)
        for pair, translation in zip(pairs, ordinary, strict=True)
        for name in names_in(pair.source) & names_in(pair.target)
        if not word_hashes(name) <= target_words
    ]
    rows[f"{len(kept)} new names kept, %"] = 100 * sum(kept) / max(len(kept), 1)
    for change in (str.upper, str.title, str.lower):
        changed = chrf.corpus_score(translate(list(map(change, sources))), None).score
        rows[f"chrF in {change.__name__} case, % of the ordinary"] = (
            100 * changed / chrf.corpus_score(ordinary, None).score
        )
    whole = [at for at, source in enumerate(sources) if source.endswith((".", "!", "?"))]
    stopped = [at for at in whole if sources[at].endswith(".")]
    bare = [[references[at].rstrip(".") for at in stopped]]
    without_stop, with_stop = (
        sacrebleu.corpus_chrf([text.rstrip(".") for text in texts], bare).score
        for texts in (translate([sources[at].rstrip(".") for at in stopped]), [ordinary[at] for at in stopped])
    )
    rows["chrF without the final stop, % of the ordinary"] = 100 * without_stop / with_stop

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

    words = KnownWords.load(translator_folder(finished_model(run))).target
    ours, raw = measure(translator.translate, pairs, words), measure(network_alone, pairs, words)
    print(
        tabulate(
            [(name, raw[name], ours[name]) for name in ours], ("", "The network alone", "Translated"), floatfmt=".1f"
        )
    )


if __name__ == "__main__":
    typer.run(main)

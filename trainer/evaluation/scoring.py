"""BLEU and chrF, each with the signature that makes it comparable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.text.languages import base_code
from trainer.inference.translate import PROTECTED, numbers_in

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "comet": "COMET"}
MUST_SURVIVE = {"numbers": numbers_in, "placeholders": PROTECTED.findall}
# Languages whose words spaces do not separate.
_TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(("ja", "ko", "th", "lo", "km", "my", "bo", "dz"), "char")


def bleu_metric(target_lang: str, tokenizer: str | None, references: Sequence[str]) -> BLEU:
    tokenizer = tokenizer or _TOKENIZERS.get(base_code(target_lang), "13a")
    return BLEU(tokenize=tokenizer, references=[references], force=True)


def score(
    translations: Sequence[str], pairs: Sequence[Pair], target_lang: str, tokenizer: str | None
) -> dict[str, Any]:
    references = [pair.target for pair in pairs]
    scores: dict[str, Any] = {"pairs": len(pairs)}
    for name, metric in (
        ("bleu", bleu_metric(target_lang, tokenizer, references)),
        ("chrf", CHRF(references=[references])),
    ):
        scores[name] = metric.corpus_score(translations, None).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores | count_lost(translations, pairs)


def count_lost(translations: Sequence[str], pairs: Sequence[Pair]) -> dict[str, int]:
    """Counts the sources' numbers and placeholders, and those that the translations lack. Tags and URLs count too."""
    counts: dict[str, int] = {}
    for name, find in MUST_SURVIVE.items():
        wanted = [Counter(find(pair.source)) for pair in pairs]
        lost = (own - Counter(find(text)) for own, text in zip(wanted, translations, strict=True) if own)
        counts |= {name: sum(map(Counter.total, wanted)), f"lost_{name}": sum(map(Counter.total, lost))}
    return counts


def read_translations(location: str, pairs: Sequence[Pair], source_lines: int | None = None) -> list[str]:
    """One line for each pair. A translation of a whole source file also has the lines that the corpus skipped."""
    file = CorpusFile(location)
    lines = [line.strip() for line in file.lines()]
    written = max((number for number, line in enumerate(lines, 1) if line), default=0)
    if source_lines and written <= source_lines and len(pairs) < pairs[-1].line <= len(lines):
        if written == len(pairs):
            raise UserError(
                f"{file.name} ends in empty lines, so it could have a line for each pair or for each source line. "
                "Remove those that are not translations, and the lines that the corpus skips."
            )
        return [lines[pair.line - 1] for pair in pairs]
    if not written <= len(pairs) <= len(lines):
        raise UserError(f"{file.name} has {len(lines):,} lines. Expected one for each of the {len(pairs):,} pairs.")
    return lines[: len(pairs)]


def format_score(metric: str, value: float) -> str:
    return f"{value:.4f}" if metric == "comet" else f"{value:.2f}"


def overlap_remark(scores: Mapping[str, Any]) -> str:
    """Returns what to add to a score that overlap may flatter, or nothing."""
    if not scores.get("overlap"):
        return ""
    return f" ({scores['overlap']:,} of the {scores['pairs']:,} pairs share a sentence with the training data)"


def describe(scores: dict[str, Any]) -> str:
    lines = [
        f"{name} {format_score(key, scores[key]):>6}  {scores[f'{key}_signature']}"
        for key, name in METRIC_NAMES.items()
        if key in scores
    ]
    if lost := [f"{scores[f'lost_{name}']:,} of {scores[name]:,} {name}" for name in MUST_SURVIVE if scores.get(name)]:
        lines.append(f"Lost {' and '.join(lost)}")
    return "\n".join([*lines, overlap_remark(scores).strip()]).strip()

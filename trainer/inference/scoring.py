"""BLEU and chrF, each with the signature that makes it comparable."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from cache_tools.corpus.pairs import Pair
from cache_tools.languages import base_code
from trainer.inference.translator import Translator

# Languages whose words spaces do not separate.
_TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(("ja", "ko", "th", "lo", "km", "my", "bo", "dz"), "char")


def bleu_metric(target_lang: str, tokenizer: str | None, references: Sequence[str]) -> BLEU:
    tokenizer = tokenizer or _TOKENIZERS.get(base_code(target_lang), "13a")
    return BLEU(tokenize=tokenizer, references=[references], force=True)


def evaluate(
    translator: Translator, pairs: Sequence[Pair], beam: int | None = None, tokenizer: str | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The scores, and the translations."""
    settings = translator.settings
    translations = translator.translate([pair.source for pair in pairs], beam)
    references = [pair.target for pair in pairs]
    bleu = bleu_metric(settings.target_lang, tokenizer or settings.bleu_tokenizer, references)
    scores: dict[str, Any] = {"pairs": len(pairs), "beam": beam or settings.beam}
    for name, metric in (("bleu", bleu), ("chrf", CHRF(references=[references]))):
        scores[name] = metric.corpus_score(translations, None).score
        scores[f"{name}_signature"] = str(metric.get_signature())
    return scores, translations


def describe(scores: dict[str, Any]) -> str:
    names = {"bleu": "BLEU", "chrf": "chrF"}
    return "\n".join(f"{name} {scores[key]:6.2f}  {scores[f'{key}_signature']}" for key, name in names.items())

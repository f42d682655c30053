"""A model's README: where it came from, how it scores and how to use it."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from cache_tools.text.languages import english_name
from trainer.evaluation.scoring import overlap_remark
from trainer.inference.export import USAGE
from trainer.runs.provenance import Provenance

_TRANSFORMERS_USE = """\
## In transformers

The network also loads alone. It then does not split sentences or protect placeholders.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
generated = model.generate(**tokenizer(sentences, return_tensors="pt", padding=True))
translations = tokenizer.batch_decode(generated, skip_special_tokens=True)
```
"""
_LLAMA_TERMS = (
    "Built with Llama. If you distribute this model, Llama's licence (section 1.b.i) requires that its name begin "
    'with "Llama", and that "Built with Llama" be shown with it.'
)


def model_card(
    languages: Sequence[str], provenance: Provenance, scores: Mapping[str, Any], loads_in_transformers: bool
) -> str:
    """`scores` has a score for each held-out set."""
    base_model, teachers = provenance.base_model, provenance.teachers
    library = "transformers" if loads_in_transformers else "ctranslate2"
    metadata = yaml.safe_dump({"language": list(languages), "pipeline_tag": "translation", "library_name": library})
    origin = f"Fine-tuned from `{base_model}`" if base_model else "Trained from scratch"
    origin = "Continued from an earlier student" if provenance.continues_a_student else origin
    lines = [
        f"---\n{metadata}---\n",
        f"# {' to '.join(map(english_name, languages))}\n",
        f"{origin} with Stillhouse.\n",
    ]
    for teacher in teachers:
        lines.append(
            f"Teacher: `{teacher['name']}`, revision `{teacher['revision']}`, licence `{teacher['licence']}`.\n"
        )
    if any("llama" in (teacher["name"] + teacher["licence"]).lower() for teacher in teachers):
        lines.append(_LLAMA_TERMS + "\n")
    if provenance.has_synthetic_pairs:
        lines.append("A model wrote some of the training pairs, and its licence may apply to this one.\n")
    elif not teachers:
        lines.append("No teacher was used.\n")
    for name, score in scores.items():
        lines.append(
            f"On {score['pairs']:,} {name} pairs, with beam {score['beam']}: BLEU {score['bleu']:.2f} "
            f"(`{score['bleu_signature']}`), chrF {score['chrf']:.2f} "
            f"(`{score['chrf_signature']}`){overlap_remark(score)}.\n"
        )
    lines.append(USAGE)
    if loads_in_transformers:
        lines.append(_TRANSFORMERS_USE)
    return "\n".join(lines)

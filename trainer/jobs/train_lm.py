"""`nmt train-lm`: a language model of monolingual text, to serve as a teacher that does not see the source."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from cache_tools.corpus.reader import read_monolingual
from cache_tools.storage import durable
from trainer import ranks
from trainer.config.defaults import resolve
from trainer.config.schema import LanguageModelConfig
from trainer.data.held_out import HeldOutRules, report_overlap
from trainer.data.sources import Direction, Source
from trainer.models.language_model import LanguageModel
from trainer.models.target_tokens import TargetTokens
from trainer.runs.claim import claimed, earlier_result, finish, prepare
from trainer.training.loop import fit
from trainer.training.stream import Mixture
from trainer.training.task import Task
from trainer.training.updater import Updater
from trainer.training.validation import HeldOutLoss, Validation

_TEXT = Direction("text", "text")


def train_language_model(config: LanguageModelConfig) -> dict[str, Any]:
    start = prepare(config)
    text, given = _open(config.text), _open(config.valid) if config.valid else None
    resolved = resolve(config, text.size, start.defaults)
    config = resolved.config

    with claimed(resolved, {"text": [text], "valid": [given]}) as run:
        if result := earlier_result(run, config):
            return result
        [text], held_out = HeldOutRules(start.format_version, config.exclude_overlap).split([text], {"valid": given})
        overlap = report_overlap(held_out, [text], run.trained_sentences)

        def write_tokens(folder: Path) -> None:
            TargetTokens.choose([text], config.target_tokenizer, config.pieces, config.prune).save(folder)

        ranks.by_leader(partial(run.keep_vocabulary, write_tokens))
        family = LanguageModel(config.model, TargetTokens.load(run.vocabulary))
        loss = HeldOutLoss(family, held_out["valid"], _TEXT, config.max_tokens, config.micro_batch_tokens)

        def validate(updater: Updater) -> Validation:
            scores = {"loss": loss(updater)}
            return Validation(scores | {"tasks": {"text": scores}}, {})

        torch.manual_seed(config.seed)
        model, task = family.new_model(), Task(text, family, None, config.max_tokens, run.path)
        training = fit(model, Mixture([task], config), validate, config, run.path)
        if ranks.leads():
            with durable.replacing_folder(run.model) as scratch:
                family.write_model(model, scratch)
        return finish(run, config, {"training": training, "overlap": overlap})


def _open(location: str) -> Source:
    corpus = read_monolingual(location)
    corpus.skipped.warn(corpus.name)
    return Source(corpus.name, _TEXT, corpus, f"text {corpus.digest}")

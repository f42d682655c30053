"""`teacher adapt`: train LoRA layers on a corpus, and save the merged model."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from cache_tools.compute.tensor_files import load_tensors, optimiser_tensors, restore_optimiser, save_tensors
from cache_tools.corpus.held_out import HeldOutSentences
from cache_tools.corpus.pairs import Corpus
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError
from cache_tools.reporting import log, progress_bar
from cache_tools.storage import durable
from cache_tools.storage.output_record import claim_output
from teacher_server.adapting.batches import Batch, Batcher
from teacher_server.adapting.lora_model import LoraModel
from teacher_server.adapting.request import AdaptRequest
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.options import ADAPTATION_RECORD, EngineOptions

_VALID_PAIRS = 128
_WARMUP_SHARE = 0.05
_SAVE_EVERY_SECONDS = 60


@dataclass(frozen=True)
class Adapted:
    pairs: int
    loss_before: float  # in nats a token, on held-out pairs
    loss_after: float


def adapt_teacher(
    checkpoint: Checkpoint,
    options: EngineOptions,
    corpus: Corpus,
    held_out: HeldOutSentences,
    languages: tuple[str, str],
    request: AdaptRequest,
    out: Path,
) -> Adapted:
    pairs = [corpus[at] for at in seeded_sample(len(corpus), request.max_pairs, "adapt")]
    batcher = Batcher(checkpoint, request, languages)
    valid = batcher.for_validation([held_out.valid[at] for at in seeded_sample(len(held_out.valid), _VALID_PAIRS)])
    if not valid.examples():
        raise UserError(f"{corpus.name} has no held-out pair to measure the teacher on. Give --valid.")
    settings = {"revision": checkpoint.revision, "languages": languages, "corpus": corpus.digest, **asdict(request)}
    if result := claim_output(out, out / ADAPTATION_RECORD, settings).get("result"):
        log.info("%s is already done", out)
        return Adapted(**result)
    with (out / ADAPTATION_RECORD).open() as record:
        durable.lock(record, f"Another process is adapting a teacher in {out}.")
        model = LoraModel(checkpoint, options, request.rank)
        before = _train(model, batcher.for_training(pairs), valid, request.learning_rate, out / "resume.safetensors")
        adapted = Adapted(len(pairs), before, _mean_loss(model, valid))
        if not math.isfinite(adapted.loss_after):
            raise UserError("The loss stopped being finite. Adapt again with a lower learning rate, in a new --out.")
        with durable.replacing_folder(out.resolve()) as scratch:
            model.save_merged(scratch)
            durable.write_json(scratch / ADAPTATION_RECORD, settings | {"result": asdict(adapted)})
    return adapted


def _train(model: LoraModel, batches: Sequence[Batch], valid: Batch, learning_rate: float, resume: Path) -> float:
    """Returns the held-out loss from before the first update."""
    weights = list(model.weights.values())
    optimiser = torch.optim.AdamW(weights, weight_decay=0, fused=True)
    if resume.exists():
        tensors, note = load_tensors(resume)
        restore_optimiser(optimiser, tensors)
        for name, weight in model.weights.items():
            weight.data.copy_(tensors[name])
        first, before = json.loads(note)
    else:
        first, before = 0, _mean_loss(model, valid)
    log.info("The held-out loss starts at %.3f", before)
    saved_at = time.monotonic()
    with progress_bar(desc="adapting", total=len(batches), initial=first, unit=" updates") as bar:
        for done, batch in enumerate(batches[first:], first + 1):
            share = min(done / (_WARMUP_SHARE * len(batches)), 1 - (done - 1) / len(batches))
            optimiser.param_groups[0]["lr"] = learning_rate * share
            model.loss(batch.examples(), batch.prompter.prefix)
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            bar.update()
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                save_tensors(resume, model.weights | optimiser_tensors(optimiser), json.dumps([done, before]))
                saved_at = time.monotonic()
    return float(before)


@torch.no_grad()
def _mean_loss(model: LoraModel, batch: Batch) -> float:
    examples = batch.examples()
    return float(model.loss(examples, batch.prompter.prefix)) / sum(len(example.target) for example in examples)

"""A pruned step at mBART-large's size, beside transformers' Seq2SeqTrainer on the unpruned model and the same batch."""

import statistics
import tempfile
import time
from itertools import islice, pairwise

import torch

from benchmarks.inputs import Inputs, Text
from benchmarks.measuring import apart, peak_bytes, seconds
from benchmarks.table import Row, times
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from recipes.pivot.make_small_mbart import make_mbart
from trainer.config.schema import Data, RunConfig
from trainer.data.sources import Source

SENTENCES, STEPS = 16, 3


def ours(model: str, source: Source, sentences: int, steps: int) -> list[float]:
    from trainer.data.batch import micro_batches
    from trainer.models.mbart import Mbart
    from trainer.training.updater import MicroBatch, Updater

    reuse_freed_memory()
    config = RunConfig(out="unused", model=model, learning_rate=1e-5, label_smoothing=0)
    family, device = Mbart(config, [source], source.direction), choose_device()
    updater = Updater(family.new_model(), config, device)
    pairs = family.encode(list(islice(source.pairs(), sentences)), source.direction)

    def step() -> None:
        batches = micro_batches(pairs, family.start_id(source.direction), 1 << 20, device)
        updater.update(0, [MicroBatch(batch, None) for batch in batches], len(pairs.target_ids))

    return [seconds(step) for _ in range(steps + 1)][1:]


def seq2seq_trainer(model: str, source: Source, sentences: int, steps: int) -> list[float]:
    import transformers as hf

    tokenizer = hf.AutoTokenizer.from_pretrained(model, src_lang="de_DE", tgt_lang="en_XX")
    rows = [dict(tokenizer(pair.source, text_target=pair.target)) for pair in islice(source.pairs(), sentences)]
    ends = []

    class Clock(hf.TrainerCallback):
        def on_step_end(self, *_, **__) -> None:
            seconds(lambda: None)
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.Seq2SeqTrainingArguments(
            scratch,
            per_device_train_batch_size=sentences,
            max_steps=steps + 1,
            learning_rate=1e-5,
            optim="adamw_torch_fused",
            bf16=choose_dtype("auto", choose_device()) == torch.bfloat16,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        network, collator = hf.AutoModelForSeq2SeqLM.from_pretrained(model), hf.DataCollatorForSeq2Seq(tokenizer)
        hf.Seq2SeqTrainer(network, arguments, collator, rows, callbacks=[Clock()]).train()
    return [end - start for start, end in pairwise(ends)]


def measure(side, model: str, text: Text) -> tuple[float, float]:
    taken = side(model, Source.open(Data(corpus=list(text.files)), *text.languages), SENTENCES, STEPS)
    return statistics.median(taken), peak_bytes() / 1e9


def rows(inputs: Inputs):
    model = inputs.built("mbart-large", lambda folder: make_mbart(folder, 25, 1024, 12, 16))
    (peer_time, peer_memory), (own_time, own_memory) = (
        apart(measure, side, model, inputs.text("captions")) for side in (seq2seq_trainer, ours)
    )
    work, against = f"An mBART-large step, {SENTENCES} captions, pruned", "`Seq2SeqTrainer`, unpruned"
    yield times(work, own_time, against, peer_time)
    yield Row(
        "Its peak memory", f"{own_memory:.1f} GB", against, f"{peer_memory:.1f}", f"{own_memory / peer_memory:.0%}"
    )

"""A pruned training step beside transformers' Seq2SeqTrainer on the unpruned model, with the same batch.

    python recipes/pivot/make_small_mbart.py large --languages 25 --width 1024 --layers 12 --heads 16
    python -m benchmarks.mbart_step large train.de train.en

The corpus decides which tokens are kept. Each side runs in a fresh process, for its own peak memory.
"""

import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, pairwise

import torch
import typer

from benchmarks.timing import seconds
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from trainer.config import Data, RunConfig
from trainer.data.sources import Source


def ours(model: str, source: Source, sentences: int, steps: int) -> list[float]:
    from trainer.data.batch import micro_batches
    from trainer.data.encoded import Encoded
    from trainer.models.mbart import Mbart
    from trainer.training.updater import MicroBatch, Updater

    reuse_freed_memory()
    config = RunConfig(out="unused", model=model, learning_rate=1e-5, label_smoothing=0)
    family, device = Mbart(config, [source], source.direction), choose_device()
    print(f"{len(family.vocabulary.rows):,} tokens kept")
    updater = Updater(family.new_model(), config, device)
    pairs = Encoded.of(*family.encode(list(islice(source.pairs(), sentences)), source.direction))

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
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        network, collator = hf.AutoModelForSeq2SeqLM.from_pretrained(model), hf.DataCollatorForSeq2Seq(tokenizer)
        hf.Seq2SeqTrainer(network, arguments, collator, rows, callbacks=[Clock()]).train()
    return [end - start for start, end in pairwise(ends)]


def measure(side, model: str, corpus: list[str], sentences: int, steps: int) -> tuple[float, float]:
    times = side(model, Source.open(Data(corpus=corpus), "de", "en"), sentences, steps)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return statistics.median(times), (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host) / 1e9


def main(model: str, corpus: list[str], sentences: int = 16, steps: int = 3) -> None:
    figures = []
    for side in (seq2seq_trainer, ours):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures.append(process.submit(measure, side, model, corpus, sentences, steps).result())
    (peer_time, peer_memory), (own_time, own_memory) = figures
    print(f"Seq2SeqTrainer, unpruned  {peer_time:6.2f} s a step  {peer_memory:5.1f} GB")
    print(f"Stillhouse, pruned        {own_time:6.2f} s a step  {own_memory:5.1f} GB", end="  ")
    print(f"({peer_time / own_time:.2f}x as fast, in {own_memory / peer_memory:.0%} of the memory)")


if __name__ == "__main__":
    typer.run(main)

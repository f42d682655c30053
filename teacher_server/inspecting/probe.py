"""Measuring a teacher and a prompt on a sample of a corpus, before hours are spent on all of it."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from sacrebleu.metrics.chrf import CHRF
from torch import Tensor

from cache_tools.cache import writer
from cache_tools.corpus.held_out import with_real_references
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError
from cache_tools.text.endings import fold_table, spared_positions
from teacher_server.caching.basis import fit_tail
from teacher_server.caching.compression import TailCoder, compress
from teacher_server.caching.request import CacheRequest, cache_settings
from teacher_server.inspecting.probe_report import PromptReport
from teacher_server.model.engines.interface import Engine, Example
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.retrieval import ShotIndex
from teacher_server.prompting.shots import choose_shots
from teacher_server.prompting.templates import RETRIEVED_SHOTS
from teacher_server.translating.translation import translate_sentences


def probe_prompt(
    teacher: Teacher, corpus: Corpus, request: CacheRequest, sample_size: int, index: ShotIndex | None = None
) -> PromptReport:
    """With an `index`, each pair gets shots of its own."""
    settings = cache_settings(teacher.identity, request, corpus.digest)
    prompter = Prompter(teacher.checkpoint, Prompt.for_settings(settings, choose_shots(corpus, request.shots)))
    sampled = with_real_references((corpus[at] for at in seeded_sample(len(corpus), sample_size, "probe")), corpus.name)
    shots = {pair: index.shots_for(pair.source, RETRIEVED_SHOTS) for pair in sampled} if index else {}
    all_examples = prompter.examples(sampled, [shots[pair] for pair in sampled if shots])
    if not (fitting := [at for at, example in enumerate(all_examples) if not prompter.excess(example)]):
        raise UserError(f"Every sampled pair of {corpus.name} is too long for the teacher.")
    pairs, examples = [sampled[at] for at in fitting], [all_examples[at] for at in fitting]
    lengths = [len(example.target) for example in examples]
    target_ids = torch.tensor([token for example in examples for token in example.target])
    teacher.all_hidden_states(examples[:1], prompter.prefix)  # loading and the shared prefix are paid for once

    start = time.perf_counter()
    hidden = teacher.all_hidden_states(examples, prompter.prefix)
    seconds = time.perf_counter() - start
    top_k, temperature = settings.top_k, settings.temperature
    fitted = teacher.run(lambda engine: fit_tail(engine.head, hidden, top_k, temperature, settings.tail_rank))
    coder = teacher.run(lambda engine: TailCoder(engine.head, fitted, temperature))
    start = time.perf_counter()
    positions = teacher.run(lambda engine: compress(engine.head, coder, hidden, target_ids, top_k, temperature))
    seconds += time.perf_counter() - start
    shard = writer.encode_shard([(pairs, lengths, positions)], sum(lengths))
    shard_bytes = sum(len(data) for name, data in shard.items() if not name.endswith(".json"))

    nats, ranks = teacher.run(lambda engine: _gold_scores(engine, teacher, prompter, examples, hidden))
    scale = len(corpus) / len(pairs)
    chrf, margin = _own_chrf(teacher, prompter, pairs, [shots[pair] for pair in pairs if shots])
    return PromptReport(
        prompter.prompt.template.name + (f", {RETRIEVED_SHOTS} retrieved shots" if index else ""),
        bits_per_byte=float(nats.sum()) / math.log(2) / sum(len(pair.target.encode()) for pair in pairs),
        gold_in_top_k=float((ranks < top_k).float().mean()),
        chrf=chrf,
        tokens_per_word=(sum(lengths) - len(pairs)) / sum(len(pair.target.split()) for pair in pairs),
        projected_seconds=seconds * scale,
        projected_bytes=round(shard_bytes * scale) + fitted["basis"].nbytes,
        pairs=len(pairs),
        chrf_margin=margin,
        can_be_cached=index is None,
    )


def _gold_scores(
    engine: Engine, teacher: Teacher, prompter: Prompter, examples: Sequence[Example], hidden: Tensor
) -> tuple[Tensor, Tensor]:
    """Each gold token's loss and rank once the prompt's closing is folded back, as the trainer folds it."""
    spelled = teacher.checkpoint.tokenizer.token_bytes
    folds = torch.from_numpy(
        fold_table(spelled, len(engine.head.weight), prompter.closing, prompter.stop_ids, prompter.eos_id)
    )
    spared = [np.arange(len(one.target)) < spared_positions(spelled, prompter.closing, one.target) for one in examples]
    fold_kinds = torch.from_numpy(np.concatenate(spared)).long()
    gold = torch.tensor([token for example in examples for token in example.target])
    nats, ranks = [], []
    for rows, logits in engine.head.logits(hidden):
        probs = logits.softmax(dim=1).cpu()
        folded = torch.zeros_like(probs).scatter_add_(1, folds[fold_kinds[rows]], probs)
        own = folded.gather(1, gold[rows, None])
        nats.append(-own.clamp(min=1e-30).log())
        ranks.append((folded > own).sum(dim=1))
    return torch.cat(nats), torch.cat(ranks)


def _own_chrf(
    teacher: Teacher, prompter: Prompter, pairs: Sequence[Pair], shots: Sequence[Sequence[Pair]]
) -> tuple[float | None, float]:
    """Returns the chrF of the teacher's translations, and its 95% margin, from the spread over sentences."""
    if "{source}" not in prompter.prompt.template.text:
        return None, 0
    translations = translate_sentences(teacher, prompter, [pair.source for pair in pairs], own_shots=shots)
    chrf, texts, references = CHRF(), [one.text for one in translations], [pair.target for pair in pairs]
    each = [chrf.sentence_score(text, [reference]).score for text, reference in zip(texts, references, strict=True)]
    return chrf.corpus_score(texts, [references]).score, 1.96 * float(np.std(each)) / math.sqrt(len(each))

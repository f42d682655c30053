"""Translating by prompting the teacher. A bad reply is tried again, and then given up."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from cache_tools.corpus.pairs import Pair, batched
from cache_tools.corpus.reader import MAX_CHARACTERS
from cache_tools.errors import UserError
from cache_tools.text.tokens import TextTokenizer
from teacher_server.model.engines.interface import Engine, Request, Sampling
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompter
from teacher_server.translating.replies import ReplyCheck, extract, loops, repeats_itself

TOO_LONG = "the line is too long for the teacher"
_RETRY_TEMPERATURES = (0.5, 0.8)  # a greedy reply would only come back the same
_WRITING_TEMPERATURE = 0.9


class Translation(NamedTuple):
    text: str  # empty if there is a fault
    fault: str | None = None


def translate_sentences(
    teacher: Teacher,
    prompter: Prompter,
    sentences: Sequence[str],
    temperature: float = 0,
    first_line: int = 1,
    own_shots: Sequence[Sequence[Pair]] = (),
) -> list[Translation]:
    """Returns one translation for each sentence. A sampled one is seeded by its line's number."""
    if "{source}" not in prompter.prompt.template.text:
        raise UserError("This prompt does not show the source, so the teacher cannot translate with it.")
    sources = [sentence.strip() for sentence in sentences]
    prompts = prompter.prompts([Pair(0, source[:MAX_CHARACTERS], "") for source in sources], own_shots)
    translations = [Translation("", TOO_LONG if source else None) for source in sources]
    pending = {
        at: prompt
        for at, (source, prompt) in enumerate(zip(sources, prompts, strict=True))
        if 0 < len(source) <= MAX_CHARACTERS and teacher.checkpoint.context - len(prompt) > len(source) // 2
    }
    check = ReplyCheck(prompter.prompt)
    for attempt, heat in enumerate((temperature, *(max(temperature, heat) for heat in _RETRY_TEMPERATURES))):
        replies = _replies(teacher, prompter, sources, pending, heat, first_line + (attempt << 32))
        for at, reply in replies.items():
            fault = (
                "does not end"
                if reply is None
                else check.fault_of(reply, sources[at], own_shots[at] if own_shots else ())
            )
            translations[at] = Translation("" if fault else reply or "", fault)
        pending = {at: prompt for at, prompt in pending.items() if translations[at].fault}
    return translations


def continue_list(teacher: Teacher, lines: Sequence[str], count: int, seed: int) -> list[str]:
    """Samples so many sentences that could be a list's next line. One that loops or does not end is empty."""
    checkpoint, tokenizer = teacher.checkpoint, teacher.checkpoint.tokenizer
    prompt = [checkpoint.start_id, *tokenizer.encode(["".join(f"{line}\n" for line in lines)])[0]]
    most_tokens = min(2 * max(map(len, tokenizer.encode(lines))) + 8, checkpoint.context - len(prompt))
    if most_tokens < 1:
        raise UserError(f"The list is over the limit of the teacher's context of {checkpoint.context} tokens.")
    sampling = Sampling(sorted({*checkpoint.stop_ids, *_line_ends(tokenizer)}), _WRITING_TEMPERATURE)
    requests = [Request(prompt, most_tokens, seed * count + at, stops_at_a_loop=True) for at in range(count)]
    parts = teacher.run_splitting(partial(_generate, tuple(prompt), sampling), requests)
    replies = (ids if ids[-1] in sampling.stop_ids else [] for part in parts for ids in part)
    sentences = (tokenizer.decode(ids).partition("\n")[0].strip() for ids in replies)
    return ["" if loops(sentence) or {"\0", "\ufffd"} & set(sentence) else sentence for sentence in sentences]


def _replies(
    teacher: Teacher,
    prompter: Prompter,
    sources: Sequence[str],
    prompts: Mapping[int, list[int]],
    temperature: float,
    seed: int,
    may_continue: bool = True,
) -> dict[int, str | None]:
    """Returns the translation in each prompt's reply, or None for a reply that does not end."""
    tokenizer, context = teacher.checkpoint.tokenizer, teacher.checkpoint.context
    sampling = Sampling(sorted({*prompter.stop_ids, *_line_ends(tokenizer)}), temperature)
    replies: dict[int, str | None] = {}
    introduced = {}
    by_length = sorted(prompts, key=lambda at: len(prompts[at]))
    for batch in batched(by_length, teacher.run(lambda engine: engine.generation_batch) if prompts else 1):
        requests = [_request(prompts[at], sources[at], context, seed + at) for at in batch]
        parts = teacher.run_splitting(partial(_generate, prompter.prefix, sampling), requests)
        for at, ids in zip(batch, (ids for part in parts for ids in part), strict=True):
            has_ended = ids[-1] in sampling.stop_ids
            replies[at] = extract(tokenizer.decode(ids), sources[at], prompter.closing) if has_ended else None
            if replies[at] == "" and ids[-1] not in prompter.stop_ids and len(prompts[at]) + len(ids) < context:
                introduced[at] = prompts[at] + ids  # such as "Here is the translation:" and a line break
    if may_continue and introduced:
        replies |= _replies(teacher, prompter, sources, introduced, temperature, seed, may_continue=False)
    return replies


def _request(prompt: list[int], source: str, context: int, seed: int) -> Request:
    # A token is at least a byte, and some scripts take three bytes where the source took one.
    most_tokens = min(32 + 3 * len(source.encode()), context - len(prompt))
    return Request(prompt, most_tokens, seed, stops_at_a_loop=not repeats_itself(source))


def _generate(
    prefix: tuple[int, ...], sampling: Sampling, engine: Engine, requests: Sequence[Request]
) -> list[list[int]]:
    return engine.generate(requests, prefix, sampling)


@lru_cache(maxsize=1)
def _line_ends(tokenizer: TextTokenizer) -> list[int]:
    return [token for token, spelled in enumerate(tokenizer.token_bytes) if b"\n" in spelled]

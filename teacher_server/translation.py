"""Translating by prompting the teacher, and keeping just the translation from its reply."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from cache_tools.console import log
from cache_tools.corpus.pairs import batched
from cache_tools.corpus.reader import MAX_CHARACTERS
from cache_tools.errors import UserError
from cache_tools.tokens import TextTokenizer
from teacher_server.engines.interface import Engine, Sampling
from teacher_server.prompts import Prompter
from teacher_server.teacher import Teacher

_INTRODUCTION = re.compile(
    r"^(?:here is |here's |the )(?:\w+ ){0,2}translation\b.*?(?::(?:\s+|$)|\bis (?=[\"“]))|^translation:\s*",
    re.IGNORECASE,
)
_QUOTES = '"“”„«»「」'


def translate_sentences(
    teacher: Teacher, prompter: Prompter, sentences: Sequence[str], temperature: float = 0, seed: int = 0
) -> list[str | None]:
    """One line for each sentence, or None for one that is too long to translate."""
    if "{source}" not in prompter.template.text:
        raise UserError("This prompt does not show the source, so the teacher cannot translate with it.")
    tokenizer = teacher.checkpoint.tokenizer
    sources = [sentence.strip() for sentence in sentences]
    prompts = prompter.prompts([source[:MAX_CHARACTERS] for source in sources])
    # A token is at least a byte, and some scripts take three bytes where the source took one.
    budgets = [32 + 3 * len(source.encode()) for source in sources]
    room = [teacher.checkpoint.context - len(prompt) for prompt in prompts]
    fits = [
        len(source) <= MAX_CHARACTERS and left > len(source) // 2 for source, left in zip(sources, room, strict=True)
    ]
    translations: list[str | None] = ["" if fit else None for fit in fits]
    sampling = Sampling(sorted({*prompter.stop_ids, *_line_ends(tokenizer)}), 0, temperature, seed)

    pending = sorted((at for at, source in enumerate(sources) if source and fits[at]), key=lambda at: len(prompts[at]))
    for may_continue in (True, False):
        introduced = []
        for batch in batched(pending, teacher.run(lambda engine: engine.generation_batch)):
            most = min(max(budgets[at] for at in batch), min(room[at] for at in batch))
            work = partial(_generate, prompter.prefix, replace(sampling, max_tokens=most))
            replies = [ids for part in teacher.run_splitting(work, [prompts[at] for at in batch]) for ids in part]
            for at, ids in zip(batch, replies, strict=True):
                ids = ids[: budgets[at]]  # so that a reply does not depend on its batch
                translations[at] = extract(tokenizer.decode(ids), sources[at], prompter.closing)
                if ids[-1] not in sampling.stop_ids:
                    log.warning(
                        "The teacher's translation of %r did not end within %d tokens", sources[at][:60], len(ids)
                    )
                elif may_continue and not translations[at] and ids[-1] not in prompter.stop_ids and room[at] > len(ids):
                    prompts[at], room[at] = prompts[at] + ids, room[at] - len(ids)  # "Here is the translation:"
                    introduced.append(at)
        pending = introduced
    return translations


def extract(reply: str, source: str, closing: str) -> str:
    """The first line of a reply, without an introduction or quotes that the source does not have."""
    line = next(iter(reply.strip().splitlines()), "")
    if mark := closing.strip()[:1]:
        # The prompt opened a quotation. It ends at the first mark that closes none of the sentence's own.
        depth = 1
        for at in (at for at, character in enumerate(line) if character == mark):
            opens = line[at - 1 : at] in ("", " ", "(", "：", ":") and line[at + 1 : at + 2].strip()
            depth += 1 if opens else -1
            if not depth:
                return line[:at].strip()
        return line
    if not any(sign in source for sign in ":：" + _QUOTES):
        line = _INTRODUCTION.sub("", line)
        if len(line) > 1 and line[0] in _QUOTES and line.rstrip(".")[-1] in _QUOTES:
            line = line.rstrip(".")[1:-1]
    return line.strip()


def _generate(
    prefix: tuple[int, ...], sampling: Sampling, engine: Engine, prompts: Sequence[list[int]]
) -> list[list[int]]:
    return engine.generate(prompts, prefix, sampling)


@lru_cache(maxsize=1)
def _line_ends(tokenizer: TextTokenizer) -> list[int]:
    return [token for token, spelled in enumerate(tokenizer.token_bytes) if b"\n" in spelled]

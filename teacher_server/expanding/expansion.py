"""`teacher expand`: choose or invent sentences, have the teacher translate them, and keep the sound pairs."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cache_tools.corpus.cleaning import PairCheck
from cache_tools.corpus.held_out import sentence_key
from cache_tools.corpus.origin import record_beside
from cache_tools.corpus.pairs import Corpus, Origin, Pair, batched
from cache_tools.corpus.reader import seeded_sample
from cache_tools.corpus.request import TrainingData
from cache_tools.corpus.writing import require_json_lines, write_records
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from cache_tools.storage.output_record import claim_output
from teacher_server.caching.workers import Workers
from teacher_server.expanding.journal import Journal
from teacher_server.expanding.novelty import NoveltyFilter
from teacher_server.expanding.request import ExpandRequest
from teacher_server.expanding.texts import read_texts
from teacher_server.model.options import TeacherIdentity
from teacher_server.prompting.retrieval import ShotIndex
from teacher_server.translating.writer import SentenceList, Sentences

_LINES_A_LIST, _MOST_LINE_CHARACTERS = 8, 300
_SAMPLES_A_LIST = 64  # they share the list's keys and values, so a list costs little
_MOST_ROUNDS = 4
_LEAST_YIELD = 0.25  # that is assumed of a round of inventing, so that a poor teacher is not asked without end


@dataclass
class Expanded:
    added: Counter[str] = field(default_factory=Counter)  # by how they were made
    dropped: Counter[str] = field(default_factory=Counter)  # by reason


class Expansion:
    """Constructing it reads and checks the inputs. `run` does the work."""

    def __init__(self, data: TrainingData, request: ExpandRequest, out: Path) -> None:
        require_json_lines(out)
        self._request, self._languages, self._out = request, data.corpus.languages, out
        self._corpus, self._held_out = data.read()
        self._check = PairCheck(self._corpus, self._languages)
        self._texts = read_texts(request, self._check, self._languages)
        self._novelty = NoveltyFilter(self._corpus, self._held_out.pairs)
        self._result = Expanded()

    def run(self, workers: Workers, teacher: TeacherIdentity, batch_size: int) -> Expanded:
        most, shots = self._request.most_pairs(len(self._corpus)), self._request.shots_for(teacher.adapted)
        settings = {
            "revision": teacher.revision,
            "int8": teacher.int8,
            "languages": self._languages,
            "corpus": self._corpus.digest,
            "held_out": Corpus(self._held_out.pairs, "").digest,
            "texts": [text and text.digest for text in self._texts],
            "prompt": self._request.prompt,
            "shots": shots,
            "synthetic": most,
        }
        if result := claim_output(self._out, record_beside(self._out), settings).get("result"):
            log.info("%s is already done", self._out)
            return Expanded(Counter(result["added"]), Counter(result["dropped"]))
        journal, pairs = Journal(self._out.with_name(f"{self._out.name}.replies"), workers, teacher), list[Pair]()
        for kind, origin, sentences in self._sentences(journal, most):
            is_reversed = kind != "translated"
            index = ShotIndex(self._corpus, is_reversed) if shots else None
            batches = (
                Sentences(
                    self._request.prompt,
                    (self._languages[1], self._languages[0]) if is_reversed else self._languages,
                    batch,
                    [index.shots_for(sentence, shots) for sentence in batch] if index else [],
                )
                for batch in batched(sentences, batch_size)
            )
            replies = journal.replies(batches, len(sentences), "back-translating" if is_reversed else "translating")
            pairs += self._sound_pairs(kind, origin, zip(sentences, replies, strict=True))
        durable.write_json(record_beside(self._out), settings | {"result": vars(self._result)})
        write_records(self._out, map(Pair.as_record, pairs))
        journal.remove()
        return self._result

    def _sentences(self, journal: Journal, most: int) -> Iterator[tuple[str, Origin, list[str]]]:
        """Yields each kind of pair, its origin, and the sentences to make it from. Two texts share `most` by size."""
        if self._request.invents:
            yield "invented", "teacher-target", self._invent(journal, most)
            return
        source_text, target_text = self._texts
        from_source = round(most * len(source_text or ()) / (len(source_text or ()) + len(target_text or ())))
        if source_text:
            yield "translated", "teacher-target", self._choose(source_text, from_source)
        if target_text:
            yield "back-translated", "teacher-source", self._choose(target_text, most - from_source)

    def _choose(self, text: Corpus, most: int) -> list[str]:
        if len(text) > most:
            log.info(
                "Taking %s of the %s lines of %s. --synthetic sets how many.", f"{most:,}", f"{len(text):,}", text.name
            )
        candidates = [text[at].source for at in seeded_sample(len(text), 2 * most, "expand")]
        random.Random("expand").shuffle(candidates)
        return self._novel(candidates, most)

    def _invent(self, journal: Journal, most: int) -> list[str]:
        """The teacher continues lists of the corpus's targets, in rounds, until enough of its sentences are new."""
        sample = (self._corpus[at].target for at in seeded_sample(len(self._corpus), 10_000, "invent"))
        if not (lines := [line for line in sample if len(line) <= _MOST_LINE_CHARACTERS and "\n" not in line]):
            raise UserError(f"{self._corpus.name} has no short target to imitate. Give --source-text or --target-text.")
        invented, lists = list[str](), 0
        for _ in range(_MOST_ROUNDS):
            expected_yield = max(len(invented) / (lists * _SAMPLES_A_LIST), _LEAST_YIELD) if lists else 1
            seeds = range(lists, lists + math.ceil((most - len(invented)) / expected_yield / _SAMPLES_A_LIST))
            if not seeds:
                break
            batches = (
                SentenceList(random.Random(seed).sample(lines, min(_LINES_A_LIST, len(lines))), _SAMPLES_A_LIST, seed)
                for seed in seeds
            )
            written = journal.replies(batches, len(seeds) * _SAMPLES_A_LIST, "inventing")
            invented += self._novel(written, most - len(invented))
            lists = seeds.stop
        return invented

    def _novel(self, sentences: Iterable[str], most: int) -> list[str]:
        kept: list[str] = []
        for sentence in sentences:
            if len(kept) == most:
                break
            if fault := self._novelty.admit(sentence) if sentence else "no usable sentence":
                self._result.dropped[fault] += 1
            else:
                kept.append(sentence)
        return kept

    def _sound_pairs(self, kind: str, origin: Origin, replies: Iterable[tuple[str, Sequence[str]]]) -> Iterator[Pair]:
        for sentence, (translation, fault) in replies:
            source, target = (sentence, translation) if kind == "translated" else (translation, sentence)
            pair = Pair(0, source, target, origin)
            if reason := fault or self._fault_of(pair, translation):
                self._result.dropped[reason] += 1
            else:
                self._result.added[kind] += 1
                yield pair

    def _fault_of(self, pair: Pair, translation: str) -> str | None:
        if sentence_key(pair.source) == sentence_key(pair.target):
            return "repeats the source"
        return "close to a held-out sentence" if self._novelty.is_held_out(translation) else self._check.fault_of(pair)

"""A teacher of this process as a `Writer`."""

from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from teacher_server.translating.translation import continue_list, translate_sentences
from teacher_server.translating.writer import SentenceList, Sentences


class LocalWriter:
    def __init__(self, teacher: Teacher) -> None:
        self._teacher = teacher

    def load(self) -> None:
        self._teacher.load()

    def translate(self, batch: Sentences) -> list[tuple[str, str | None]]:
        prompter = Prompter(self._teacher.checkpoint, Prompt(Template.parse(batch.prompt), batch.languages))
        return list(translate_sentences(self._teacher, prompter, batch.sentences, own_shots=batch.shots))

    def continue_list(self, batch: SentenceList) -> list[str]:
        return continue_list(self._teacher, batch.lines, batch.count, batch.seed)

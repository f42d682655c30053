"""A service as a `Writer`."""

import json
from dataclasses import asdict

from teacher_server.service.client import Service
from teacher_server.translating.writer import SentenceList, Sentences


class RemoteWriter:
    def __init__(self, service: Service) -> None:
        self._service = service

    def load(self) -> None:
        """A service loads its teacher when it is first asked."""

    def translate(self, batch: Sentences) -> list[tuple[str, str | None]]:
        request = {
            **dict(zip(("source_lang", "target_lang"), batch.languages, strict=True)),
            "prompt": batch.prompt,
            "sentences": batch.sentences,
            "shots": [[shot.as_record() for shot in own] for own in batch.shots],
        }
        answer = json.loads(self._service.call("POST", "translate", json=request))
        return list(zip(answer["translations"], answer["faults"], strict=True))

    def continue_list(self, batch: SentenceList) -> list[str]:
        return list(json.loads(self._service.call("POST", "continue", json=asdict(batch)))["sentences"])

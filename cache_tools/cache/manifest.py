"""What a cache says about itself."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import xxhash

FORMAT_VERSION = 2
_NEW_IN_FORMAT_2 = ("language_names", "synthetic_pairs", "logit_cap")


@dataclass(frozen=True)
class Settings:
    """Everything that decides the cached numbers. A cache is only ever continued under the same settings."""

    teacher: str
    revision: str
    source_lang: str
    target_lang: str
    prompt: str
    shots: int
    top_k: int
    temperature: float
    tail_rank: int
    corpus: str
    int8: bool = False  # whether the teacher ran with rounded weights

    @property
    def digest(self) -> str:
        """Names the work. The same weights under another name give the same digest."""
        return xxhash.xxh3_128_hexdigest(json.dumps(asdict(self) | {"teacher": None}).encode())


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    licence: str
    rendered_prompt: str
    shot_pool: list[list[str]]  # the shots as [source, target], then their spares
    closing: str
    eos_id: int
    stop_ids: list[int]
    vocabulary_size: int
    pairs: int
    positions: int
    block_rows: int
    shard_blocks: int
    shards: int
    language_names: list[str] | None = None  # as the prompt has them; format 1 did not store them
    synthetic_pairs: int = 0
    logit_cap: float | None = None  # the teacher's logits are cap * tanh(product / cap)
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        fields = record["manifest"]
        return cls(**fields | {"settings": Settings(**fields["settings"]), "format_version": record["format_version"]})

    def to_record(self) -> dict[str, Any]:
        """Returns what the cache's root record holds, in the manifest's own format."""
        absent = ("format_version", *(_NEW_IN_FORMAT_2 if self.format_version == 1 else ()))
        fields = {name: value for name, value in asdict(self).items() if name not in absent}
        return {"format_version": self.format_version, "manifest": fields}

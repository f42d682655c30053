"""What a cache says about itself."""

from dataclasses import dataclass
from typing import Any, Self

FORMAT_VERSION = 1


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

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(Settings(**fields["settings"]), **{key: fields[key] for key in fields.keys() - {"settings"}})

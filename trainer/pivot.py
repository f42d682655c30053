"""`nmt pivot`: mBART on A→English and English→B, then on A→B."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cache_tools import durable
from cache_tools.console import log
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import refuse_changes
from cache_tools.languages import base_code, standard_code
from trainer import defaults, ranks
from trainer.claim import budget_of, claimed, earlier_result, finish, prepare
from trainer.config import Data, PivotConfig, Training
from trainer.data.held_out import last_pairs, report_overlap
from trainer.data.sources import Direction, Source
from trainer.models.mbart import Mbart
from trainer.provenance import Provenance
from trainer.run_folder import read_json
from trainer.session import HeldOut, Session, open_optional
from trainer.training.checkpoints import load_tensors
from trainer.training.loop import WEIGHTS

_STAGE1_UPDATES = 20_000


@dataclass(frozen=True)
class _Leg:
    """One of the three directions, with its training and validation pairs. Only A→B can lack either."""

    direction: Direction
    training: Source | None
    valid: list[Pair]
    inputs: list[Source | None]  # as the user gave them

    @classmethod
    def open(cls, data: Data | None, valid: Data | None, direction: Direction) -> Self:
        source, given = open_optional(data, direction), open_optional(valid, direction)
        if source and not given:
            pairs = last_pairs(source)
            return cls(direction, source.without(pairs), pairs, [source])
        return cls(direction, source, list(given.pairs()) if given else [], [source, given])


def pivot(config: PivotConfig) -> dict[str, Any]:
    prepare(config)
    config, stage1_keys = _with_defaults(config), config.stage1.model_fields_set
    pivots, direct = _open_legs(config)
    legs, test = pivots | {"direct": direct}, open_optional(config.test, direct.direction)

    inputs = {name: leg.inputs for name, leg in legs.items()} | {"valid": direct.inputs[1:], "test": [test]}
    with claimed(config, inputs) as run:
        if result := earlier_result(run, config):
            return result
        sets = {"valid": direct.valid, "test": list(test.pairs()) if test else []}
        held_out = {name: pairs for name, pairs in sets.items() if pairs}
        sources = [leg.training for leg in legs.values() if leg.training]
        watched = held_out | {f"{name} valid": leg.valid for name, leg in pivots.items()}
        overlap = ranks.by_leader(lambda: report_overlap(watched, sources))

        languages = [language for leg in legs.values() for language in leg.direction]
        session = Session(config, Mbart(config, sources, languages))
        result = {"overlap": overlap, "zero_shot": {}}
        if pivots:
            result |= _stage1(session, config, list(pivots.values()), direct.direction, held_out, stage1_keys)
        if direct.training:
            log.info("Stage 2: %s", direct.direction)
            valid = {direct.direction: direct.valid}
            result["stage2"] = session.train([direct.training], valid, config, run.path / "stage2")
        result["scores"] = session.publish(run.path, direct.direction, held_out)
        return finish(run, config, result)


def _open_legs(config: PivotConfig) -> tuple[dict[str, _Leg], _Leg]:
    source, english, target = map(standard_code, (config.source_lang, config.pivot_lang, config.target_lang))
    pivots = {}
    if config.to_pivot and config.from_pivot:
        pivots["to_pivot"] = _Leg.open(config.to_pivot, config.to_pivot.valid, Direction(source, english))
        pivots["from_pivot"] = _Leg.open(config.from_pivot, config.from_pivot.valid, Direction(english, target))
    return pivots, _Leg.open(config.direct, config.valid, Direction(source, target))


def _stage1(
    session: Session,
    config: PivotConfig,
    legs: Sequence[_Leg],
    direction: Direction,
    held_out: HeldOut,
    own_keys: set[str],
) -> dict[str, Any]:
    """Leaves the stage's weights in the session's model, and its zero-shot model in stage1/model.

    `own_keys` are the settings that the user gave under stage1.
    """
    folder, budget = config.out / "stage1", budget_of(config.stage1)
    record = folder / "result.json"
    finished = ranks.by_leader(lambda: read_json(record) if record.exists() else None)
    if finished and any(config.out.glob("stage2/checkpoints/*")):
        remedy = "Stage 2 has begun, so stage 1 is over. Give it its earlier budget, or use a new out."
        refuse_changes(folder, finished["budget"], {key: budget[key] for key in budget.keys() & own_keys}, remedy)
        budget = finished["budget"]
    if finished and finished["budget"] == budget:
        session.model.load_state_dict(load_tensors(folder / WEIGHTS)[0])
        session.provenance = Provenance.of_checkpoint(folder / "model")
    else:
        sources, valid = [leg.training for leg in legs if leg.training], {leg.direction: leg.valid for leg in legs}
        log.info("Stage 1: %s", " and ".join(map(str, valid)))
        ranks.by_leader(lambda: record.unlink(missing_ok=True))
        summary = session.train(sources, valid, config.stage1, folder, config.stage1.temperature)
        scores = session.publish(folder, direction, held_out)
        finished = {"budget": budget, "training": summary, "scores": scores}
        ranks.by_leader(lambda: durable.write_json(record, finished))
    for name, score in finished["scores"].items():
        log.info("Zero-shot %s on %s: BLEU %.2f", direction, name, score["bleu"])
    return {"stage1": finished["training"], "zero_shot": finished["scores"]}


def _with_defaults(config: PivotConfig) -> PivotConfig:
    """Stage 1 takes what it does not set from the top level, which is stage 2's."""
    languages = {base_code(config.source_lang), base_code(config.target_lang)}
    model = defaults.mbart_checkpoint(languages) if config.model == "auto" else config.model
    budget = {"epochs": config.epochs, "max_updates": config.max_updates or _STAGE1_UPDATES}
    config = config.with_defaults(defaults.mbart_defaults(model) | {"bleu_tokenizer": "char"})
    stage1 = config.stage1.with_defaults({key: getattr(config, key) for key in Training.model_fields} | budget)
    distill = config.distill.model_copy(update=config.stage1.distill.model_dump(exclude_unset=True))
    return config.model_copy(update={"model": model, "stage1": stage1.model_copy(update={"distill": distill})})

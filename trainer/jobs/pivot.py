"""`nmt pivot`: mBART on A→English and English→B, then on A→B."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cache_tools.compute.tensor_files import load_tensors
from cache_tools.corpus.held_out import last_pairs
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import refuse_changes
from cache_tools.reporting import log
from cache_tools.storage import durable
from cache_tools.text.languages import standard_code
from trainer import ranks
from trainer.config.defaults import resolve
from trainer.config.keys import budget_in
from trainer.config.schema import Data, PivotConfig
from trainer.data.held_out import HeldOutRules, report_overlap, require_some
from trainer.data.sources import Direction, Source
from trainer.evaluation.scoring import overlap_remark
from trainer.jobs.session import Session, open_optional
from trainer.models.mbart import Mbart
from trainer.runs.claim import claimed, earlier_result, finish, prepare
from trainer.runs.provenance import Provenance
from trainer.runs.run_folder import CannotContinueError, Start, read_json
from trainer.training.loop import WEIGHTS


@dataclass(frozen=True)
class _Leg:
    """One of the three directions, with its training and validation pairs. Only A→B can lack either."""

    direction: Direction
    training: Source | None
    given_valid: Source | None

    def split(self, rules: HeldOutRules) -> tuple[Source | None, list[Pair]]:
        """Returns the training data and the validation pairs."""
        if self.training and not self.given_valid:
            require_some(valid := last_pairs(rules.candidates([self.training])), self.training)
            return self.training.without(valid), valid
        valid = rules.given(self.given_valid)
        return self.training and self.training.without(valid if rules.excludes_overlap else []), valid


def pivot(config: PivotConfig) -> dict[str, Any]:
    start = prepare(config)
    provenance = Provenance.of_checkpoint(config.model)
    resolved = resolve(config, 0, start.defaults, provenance.layout)
    stage1_keys = config.stage1.model_fields_set
    config, legs = resolved.config, _open_legs(config, start)
    direction = legs["direct"].direction
    test = open_optional(config.test, direction, start)

    inputs = {name: [leg.training, leg.given_valid] for name, leg in legs.items()}
    with claimed(resolved, inputs | {"valid": [legs["direct"].given_valid], "test": [test]}) as run:
        if result := earlier_result(run, config):
            return result
        sources, valid, held_out = _split(legs, test, HeldOutRules(start.format_version, config.exclude_overlap))
        pivots = [name for name in legs if name != "direct"]
        watched = held_out | {f"{name} valid": valid[name] for name in pivots}
        overlap = report_overlap(watched, list(sources.values()), run.trained_sentences)

        languages = [language for leg in legs.values() for language in leg.direction]
        session = Session(config, Mbart(config, list(sources.values()), languages), provenance)
        publish = partial(session.publish, direction=direction, held_out=held_out, overlap=overlap)
        result = {"overlap": overlap, "zero_shot": {}}
        if pivots:
            result |= _stage1(session, config, [(sources[name], valid[name]) for name in pivots], publish, stage1_keys)
        if "direct" in sources:
            log.info("Stage 2: %s", direction)
            result["stage2"] = session.train(
                [sources["direct"]], {direction: valid["direct"]}, config, run.path / "stage2"
            )
        result["scores"] = publish(run.path)
        return finish(run, config, result)


def _open_legs(config: PivotConfig, start: Start) -> dict[str, _Leg]:
    def leg(data: Data | None, valid: Data | None, *languages: str) -> _Leg:
        direction = Direction(*map(standard_code, languages))
        return _Leg(direction, open_optional(data, direction, start), open_optional(valid, direction, start))

    legs = {}
    if config.to_pivot and config.from_pivot:
        legs["to_pivot"] = leg(config.to_pivot, config.to_pivot.valid, config.source_lang, config.pivot_lang)
        legs["from_pivot"] = leg(config.from_pivot, config.from_pivot.valid, config.pivot_lang, config.target_lang)
    return legs | {"direct": leg(config.direct, config.valid, config.source_lang, config.target_lang)}


def _split(
    legs: Mapping[str, _Leg], test: Source | None, rules: HeldOutRules
) -> tuple[dict[str, Source], dict[str, list[Pair]], dict[str, list[Pair]]]:
    """Returns each leg's training data, each leg's validation pairs, and the held-out sets of A→B."""
    splits = {name: leg.split(rules) for name, leg in legs.items()}
    sources = {name: source for name, (source, _) in splits.items() if source}
    valid = {name: pairs for name, (_, pairs) in splits.items()}
    held_out = {name: pairs for name, pairs in (("valid", valid["direct"]), ("test", rules.given(test))) if pairs}
    if rules.excludes_overlap:  # in a multi-way corpus, the pivot legs hold both halves of every A→B pair
        pairs = list(chain.from_iterable(held_out.values()))
        for name, source in sources.items():
            sources[name] = source.without_targets(pairs) if name == "from_pivot" else source.without(pairs)
    return sources, valid, held_out


def _stage1(
    session: Session,
    config: PivotConfig,
    legs: Sequence[tuple[Source, list[Pair]]],
    publish: Callable[[Path], dict[str, Any]],
    own_keys: set[str],
) -> dict[str, Any]:
    """Leaves the stage's weights in the session's model, and its zero-shot model in stage1/model.

    `own_keys` are the settings that the user gave under stage1.
    """
    folder, budget = config.out / "stage1", budget_in(config.stage1.model_dump())
    record = folder / "result.json"
    finished = ranks.by_leader(lambda: read_json(record) if record.exists() else None)
    if finished and any(config.out.glob("stage2/checkpoints/*")):
        remedy = "Stage 2 has begun, so stage 1 is over. Give it its earlier budget, or use a new out."
        refuse_changes(
            folder,
            finished["budget"],
            {key: budget[key] for key in budget.keys() & own_keys},
            remedy,
            CannotContinueError,
        )
        budget = finished["budget"]
    if finished and finished["budget"] == budget:
        session.model.load_state_dict(load_tensors(folder / WEIGHTS)[0])
        session.provenance = Provenance.of_checkpoint(folder / "model")
    else:
        sources, valid = [source for source, _ in legs], {source.direction: pairs for source, pairs in legs}
        log.info("Stage 1: %s", " and ".join(map(str, valid)))
        ranks.by_leader(lambda: record.unlink(missing_ok=True))
        summary = session.train(sources, valid, config.stage1, folder, config.stage1.temperature)
        scores = publish(folder)
        finished = {"budget": budget, "training": summary, "scores": scores}
        ranks.by_leader(lambda: durable.write_json(record, finished))
    for name, score in finished["scores"].items():
        log.info("Zero-shot on %s: BLEU %.2f%s", name, score["bleu"], overlap_remark(score))
    return {"stage1": finished["training"], "zero_shot": finished["scores"]}

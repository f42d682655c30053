"""`nmt pivot`: mBART on A→English and English→B, then on A→B."""

from collections.abc import Mapping, Sequence
from typing import Any

from cache_tools import durable
from cache_tools.console import log
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import refuse_changes
from cache_tools.languages import base_code, standard_code
from trainer import defaults
from trainer.config import PivotConfig, Training
from trainer.data.held_out import last_pairs, report_overlap
from trainer.data.sources import Direction, Source
from trainer.models.mbart import Mbart
from trainer.provenance import Provenance
from trainer.run_folder import RunFolder, read_json
from trainer.session import HeldOut, Session, budget_of, claimed, open_held_out
from trainer.training.checkpoints import load_tensors
from trainer.training.loop import WEIGHTS

_STAGE1_UPDATES = 20_000


def pivot(config: PivotConfig) -> dict[str, Any]:
    RunFolder(config.out).refuse_foreign()
    config, stage1_keys = _with_defaults(config), config.stage1.model_fields_set
    source, english, target = map(standard_code, (config.source_lang, config.pivot_lang, config.target_lang))
    direction = Direction(source, target)
    tasks = {  # the training data, its validation data, and their direction
        "to_pivot": (config.to_pivot, config.to_pivot and config.to_pivot.valid, Direction(source, english)),
        "from_pivot": (config.from_pivot, config.from_pivot and config.from_pivot.valid, Direction(english, target)),
        "direct": (config.direct, config.valid, direction),
    }
    sources = {name: Source.open(data, *way) for name, (data, _, way) in tasks.items() if data}
    given = {name: open_held_out(valid, way) for name, (_, valid, way) in tasks.items()}
    test = open_held_out(config.test, direction)

    inputs = {name: [sources.get(name), given[name]] for name in tasks} | {"valid": [given["direct"]], "test": [test]}
    with claimed(config, inputs) as run:
        if result := run.result(budget_of(config)):
            log.info("%s is already done", run.path)
            return result
        valid = {name: list(chosen.pairs()) for name, chosen in given.items() if chosen}
        for name in sources.keys() - valid:
            valid[name] = last_pairs(sources[name])
            sources[name] = sources[name].without(valid[name])
        held_out = ({"valid": valid.pop("direct")} if "direct" in valid else {}) | (
            {"test": list(test.pairs())} if test else {}
        )
        overlap = report_overlap(
            held_out | {f"{name} valid": valid[name] for name in sorted(valid)}, list(sources.values())
        )

        languages = [source, target, *([english] if config.to_pivot else [])]
        session = Session(config, Mbart(config, list(sources.values()), languages))
        result = {"budget": budget_of(config), "overlap": overlap, "zero_shot": {}}
        direct = sources.pop("direct", None)
        if sources:
            by_direction = {sources[name].direction: valid[name] for name in sources}
            result |= _stage1(session, config, list(sources.values()), by_direction, direction, held_out, stage1_keys)
        if direct:
            log.info("Stage 2: %s", direction)
            result["stage2"] = session.train([direct], {direction: held_out["valid"]}, config, run.path / "stage2")
        result["scores"] = session.publish(run.path, direction, held_out)
        run.finish(result)
        return result


def _stage1(
    session: Session,
    config: PivotConfig,
    sources: Sequence[Source],
    valid: Mapping[Direction, Sequence[Pair]],
    direction: Direction,
    held_out: HeldOut,
    own_keys: set[str],
) -> dict[str, Any]:
    """Leaves the stage's weights in the session's model, and its zero-shot model in stage1/model.

    `own_keys` are the settings that the user gave under stage1.
    """
    folder, budget = config.out / "stage1", budget_of(config.stage1)
    finished = read_json(folder / "result.json") if (folder / "result.json").exists() else None
    if finished and any(config.out.glob("stage2/checkpoints/*")):
        remedy = "Stage 2 has begun, so stage 1 is over. Give it its earlier budget, or use a new out."
        refuse_changes(folder, finished["budget"], {key: budget[key] for key in budget.keys() & own_keys}, remedy)
        budget = finished["budget"]
    if finished and finished["budget"] == budget:
        session.model.load_state_dict(load_tensors(folder / WEIGHTS)[0])
        session.provenance = Provenance.of_checkpoint(folder / "model")
    else:
        log.info("Stage 1: %s", " and ".join(map(str, valid)))
        (folder / "result.json").unlink(missing_ok=True)
        summary = session.train(sources, valid, config.stage1, folder, config.stage1.temperature)
        scores = session.publish(folder, direction, held_out)
        finished = {"budget": budget, "training": summary, "scores": scores}
        durable.write_json(folder / "result.json", finished)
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
    return config.model_copy(update={"model": model, "stage1": stage1})

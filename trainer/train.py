"""`nmt train`: one direction, from caches or a corpus, with a student or mBART."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from trainer import defaults, ranks
from trainer.claim import claimed, earlier_result, finish, prepare
from trainer.config import STUDENT_SIZES, TrainConfig
from trainer.data.held_out import random_sets, report_overlap
from trainer.data.sources import Source
from trainer.models.family import Family
from trainer.models.student import Student
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.run_folder import RunFolder
from trainer.session import Session, open_optional


def train(config: TrainConfig) -> dict[str, Any]:
    prepare(config)
    first, *others = [config.corpus] if config.corpus else config.cache
    sources = [Source.open(first, config.source_lang, config.target_lang)]
    direction = sources[0].direction
    sources += [Source.open(data, *direction) for data in others]
    given = {"valid": open_optional(config.valid, direction), "test": open_optional(config.test, direction)}
    config = _with_defaults(config, sources)

    inputs = {"corpus" if config.corpus else "cache": sources}
    with claimed(config, {**inputs, **{name: [source] for name, source in given.items()}}) as run:
        if result := earlier_result(run, config):
            return result
        held_out = {name: list(source.pairs()) for name, source in given.items() if source}
        if "valid" not in held_out:
            drawn = dict(zip(("valid", "test"), ranks.by_leader(partial(random_sets, sources)), strict=True))
            sources = [
                source.without([pair for name in drawn.keys() - held_out for pair in drawn[name]]) for source in sources
            ]
            held_out = drawn | held_out
        overlap = ranks.by_leader(partial(report_overlap, held_out, sources))

        session = Session(config, _family(config, sources, run))
        training = session.train(sources, {direction: held_out["valid"]}, config, run.path)
        scores = session.publish(run.path, direction, held_out)
        return finish(run, config, {"training": training, "overlap": overlap, "scores": scores})


def _with_defaults(config: TrainConfig, sources: Sequence[Source]) -> TrainConfig:
    pairs = sum(source.size for source in sources)
    model = defaults.student_size(pairs) if config.model == "auto" else config.model
    chosen = defaults.student_defaults(model, pairs) if model in STUDENT_SIZES else defaults.mbart_defaults(model)
    if config.cache and config.distill.weight:
        chosen["label_smoothing"] = 0.0  # the teacher smooths, and better
    source_lang, target_lang = sources[0].direction
    return config.with_defaults(chosen).model_copy(
        update={"model": model, "source_lang": source_lang, "target_lang": target_lang}
    )


def _family(config: TrainConfig, sources: Sequence[Source], run: RunFolder) -> Family:
    if config.model not in STUDENT_SIZES:
        from trainer.models.mbart import Mbart  # transformers is slow to import, and students do without it

        return Mbart(config, sources, sources[0].direction)
    ranks.by_leader(lambda: run.keep_vocabulary(lambda folder: StudentVocabulary.build(config, sources).save(folder)))
    from_teacher = config.embeddings == "teacher" and config.distill.weight > 0
    return Student(config.model, StudentVocabulary.load(run.vocabulary), sources[0].cache if from_teacher else None)

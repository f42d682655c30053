"""`nmt train`: one direction, from caches or a corpus, with a student or mBART."""

from collections.abc import Sequence
from typing import Any

from trainer import ranks
from trainer.config.defaults import resolve
from trainer.config.schema import TrainConfig
from trainer.data.held_out import HeldOutRules, report_overlap
from trainer.data.sources import Source
from trainer.inference.translate import SOURCE_MODEL
from trainer.jobs.earlier_student import EarlierStudent
from trainer.jobs.session import Session, open_optional
from trainer.models.family import Family
from trainer.models.released_student import ReleasedStudent
from trainer.models.student import Student
from trainer.models.student_checkpoint import StudentCheckpoint
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.runs.claim import claimed, earlier_result, finish, prepare
from trainer.runs.provenance import Provenance
from trainer.runs.run_folder import RunFolder, Start


def train(config: TrainConfig) -> dict[str, Any]:
    start = prepare(config)
    sources = _open_sources(config, start)
    direction = sources[0].direction
    given = {name: open_optional(getattr(config, name), direction, start) for name in ("valid", "test")}
    config = config.model_copy(update={"source_lang": direction.source, "target_lang": direction.target})
    earlier = EarlierStudent.open(config.init) if config.init else None
    if earlier:
        config, provenance = config.model_copy(update={"model": earlier.size(config.model)}), earlier.provenance
    else:
        provenance = Provenance() if config.is_student else Provenance.of_checkpoint(config.model)
    resolved = resolve(config, sum(source.size for source in sources), start.defaults, provenance.layout)
    config = resolved.config

    inputs = dict.fromkeys(config.sources, sources) | ({"init": [earlier]} if earlier else {})
    with claimed(resolved, {**inputs, **{name: [source] for name, source in given.items()}}) as run:
        if result := earlier_result(run, config):
            return result
        sources, held_out = HeldOutRules(start.format_version, config.exclude_overlap).split(sources, given)
        overlap = report_overlap(
            held_out, sources, run.trained_sentences, earlier.trained_sentences if earlier else None
        )

        session = Session(config, _family(config, sources, run, earlier.checkpoint if earlier else None), provenance)
        training = session.train(sources, {direction: held_out["valid"]}, config, run.path)
        scores = session.publish(run.path, direction, held_out, overlap)
        return finish(run, config, {"training": training, "overlap": overlap, "scores": scores})


def _open_sources(config: TrainConfig, start: Start) -> list[Source]:
    """The languages are the config's, or else those of its first cache."""
    entries = config.all_data
    leading = next((data for data in entries if data.cache), entries[0])
    first = Source.open(leading, config.source_lang, config.target_lang, start.format_version)
    return [first if data is leading else Source.open(data, *first.direction, start.format_version) for data in entries]


def _family(
    config: TrainConfig, sources: Sequence[Source], run: RunFolder, earlier: StudentCheckpoint | None
) -> Family:
    if not config.is_student:
        from trainer.models.mbart import Mbart  # transformers is slow to import, and students do without it

        return Mbart(config, sources, sources[0].direction)
    if (run.vocabulary / SOURCE_MODEL).exists():
        return ReleasedStudent(config.model, run.vocabulary)
    ranks.by_leader(
        lambda: run.keep_vocabulary(lambda folder: StudentVocabulary.build(config, sources, earlier).save(folder))
    )
    from_teacher = config.embeddings == "teacher" and config.distill.weight > 0
    cache = next((source.cache for source in sources if source.cache and from_teacher), None)
    return Student(config.model, StudentVocabulary.load(run.vocabulary), earlier or cache)

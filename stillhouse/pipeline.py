"""The stages of `stillhouse run`: what each one does, and what its result depends on."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from cache_tools.compute.device import choose_device
from cache_tools.corpus.request import CorpusRequest, TrainingData
from cache_tools.errors import UserError
from stillhouse.inputs import Inputs
from stillhouse.request import RunRequest
from stillhouse.stage import Stage
from teacher_server import api as teacher_api
from teacher_server.model.options import TeacherIdentity, TeacherRequest
from trainer.config.defaults import size_for
from trainer.config.file import checked_config
from trainer.config.keys import MACHINE_KEYS
from trainer.config.schema import TrainConfig
from trainer.jobs.earlier_student import EarlierStudent
from trainer.jobs.train import train

_MOST_SYNTHETIC_ON_A_CPU = 25_000  # unless --synthetic asks for more


class Pipeline:
    """Constructing it reads and checks the inputs, and lays the stages out. It writes nothing."""

    def __init__(self, request: RunRequest) -> None:
        self.request, self.inputs, settings = request, Inputs.read(request), request.settings
        self.teacher = teacher_api.identify(request.teacher, request.placement)
        self.device = choose_device(request.teacher.options.device)
        self.expanding = replace(settings.expand, synthetic=self._most_synthetic())
        needs_reverse = "expand" not in settings.skip and (self.expanding.invents or bool(self.expanding.target_text))
        self.adapting = replace(settings.adapt, both_directions=settings.adapt.both_directions and needs_reverse)
        # The real pairs decide the size, so that the baseline is the same network as the student.
        self.training: dict[str, Any] = {"model": size_for(len(self.inputs.train)), "device": str(self.device)}
        self.training |= {key: value for key, value in settings.train.items() if value not in (None, "auto")}
        self._earlier = self._open_earlier_student()
        if self._earlier:
            self.training["model"] = self._earlier.size(settings.train.get("model") or "auto")
        self.stages: dict[str, Stage] = {}
        self._lay_out()

    def _lay_out(self) -> None:
        inputs, settings = self.inputs, self.request.settings
        digests = [(corpus.digest, corpus.synthetic_pairs) for corpus in (inputs.train, inputs.valid, inputs.test)]
        data = self._add("clean", inputs.write, self.request.data.corpus.languages, digests, inputs.cleaned.counts)

        writer = _version_of(self.teacher)
        if not ("adapt" in settings.skip or self.request.placement.server or self.teacher.adapted):
            writer = self._add("adapt", self._adapt, data, writer, asdict(self.adapting))

        synthetic = None
        if "expand" not in settings.skip:
            texts = [text and text.digest for text in inputs.texts]
            options = self.expanding.synthetic, self.expanding.shots, self.expanding.prompt
            synthetic = self._add("expand", self._expand, data, writer, texts, options)

        cached = writer
        if settings.cached_teacher:
            cached = _version_of(teacher_api.identify(self._cached_teacher(), self.request.placement))
        real = self._add("cache", partial(self._cache, self._corpus("train")), data, cached, asdict(settings.cache))
        if synthetic and "synthetic-cache" not in settings.skip:
            synthetic = self._add("synthetic-cache", self._cache_synthetic, synthetic, cached, asdict(settings.cache))

        training = {key: value for key, value in self.training.items() if key not in MACHINE_KEYS}
        training |= {"init": self._earlier.identity} if self._earlier else {}
        self._add("baseline", self._train_baseline, real, training | {"distill": None})
        self._add("student", self._train_student, real, synthetic, settings.synthetic_weight, training)

    def _add(self, name: str, work: Callable[[Path], dict[str, Any]], *decided_by: object) -> str:
        self.stages[name] = Stage(self.request.out, name, work, *decided_by)
        return self.stages[name].id

    def _open_earlier_student(self) -> EarlierStudent | None:
        if not (init := self.training.get("init")):
            return None
        if Path(init).resolve().is_relative_to(self.request.out.resolve()):
            raise UserError("train.init is in --out, whose model this run would replace. Choose another --out.")
        return EarlierStudent.open(Path(init))

    def _most_synthetic(self) -> int:
        expand, placement = self.request.settings.expand, self.request.placement
        most = expand.most_pairs(len(self.inputs.train))
        is_on_this_cpu = self.device.type == "cpu" and not (placement.server or placement.ray)
        return min(most, _MOST_SYNTHETIC_ON_A_CPU) if is_on_this_cpu and not expand.synthetic else most

    def _adapt(self, folder: Path) -> dict[str, Any]:
        return asdict(teacher_api.adapt(self._data(), self.adapting, self._adapted_folder(), self._given_teacher()))

    def _expand(self, folder: Path) -> dict[str, Any]:
        out = Path(self._corpus("synthetic").files[0])
        return vars(teacher_api.expand(self._data(), self.expanding, out, self._writer(), self.request.placement))

    def _cache(self, corpus: CorpusRequest, folder: Path) -> dict[str, Any]:
        request, out = self.request, folder / "cache.zarr"
        summary = teacher_api.precompute(corpus, request.settings.cache, out, self._cached_teacher(), request.placement)
        return {key: summary[key] for key in ("pairs", "positions", "bytes")}

    def _cache_synthetic(self, folder: Path) -> dict[str, Any]:
        return self._cache(self._corpus("synthetic"), folder) if self._has_synthetic_pairs() else {}

    def _train_baseline(self, folder: Path) -> dict[str, Any]:
        """At weight 0, the cache gives only the sentences and the tokenizer."""
        return self._train(folder, [self._cache_entry("cache")], distill={"weight": 0})

    def _train_student(self, folder: Path) -> dict[str, Any]:
        data = [self._cache_entry("cache")]
        if self._has_synthetic_pairs():
            is_cached = "synthetic-cache" in self.stages
            entry = self._cache_entry("synthetic-cache") if is_cached else self._corpus_entry("synthetic")
            data.append(entry | {"weight": self.request.settings.synthetic_weight})
        return self._train(folder, data)

    def _train(self, folder: Path, data: list[dict[str, Any]], **settings: Any) -> dict[str, Any]:
        if self.request.placement.server and "unload" not in self.request.settings.skip:
            self.request.placement.service().unload()  # it may share this machine's GPU
        settings |= {"data": data, "valid": self._corpus_entry("valid"), "test": self._corpus_entry("test")}
        return train(checked_config(TrainConfig, self.training | settings | {"out": folder / "run"}, None))

    def _given_teacher(self) -> TeacherRequest:
        """It keeps its revision, even if the hub's latest changes in the middle of the run."""
        return replace(self.request.teacher, revision=self.teacher.revision)

    def _writer(self) -> TeacherRequest:
        if "adapt" not in self.stages:
            return self._given_teacher()
        return TeacherRequest(str(self._adapted_folder()), None, self.request.teacher.options)

    def _cached_teacher(self) -> TeacherRequest:
        name = self.request.settings.cached_teacher
        return TeacherRequest(name, None, self.request.teacher.options) if name else self._writer()

    def _adapted_folder(self) -> Path:
        """The student's model card names its teacher by this folder."""
        return self.stages["adapt"].folder / f"{Path(self.teacher.name).name}-adapted"

    def _has_synthetic_pairs(self) -> bool:
        return "expand" in self.stages and bool(self.stages["expand"].record["result"]["added"])

    def _data(self) -> TrainingData:
        return TrainingData(*map(self._corpus, ("train", "valid", "test")))

    def _corpus(self, name: str) -> CorpusRequest:
        file = self.stages["expand" if name == "synthetic" else "clean"].folder / f"{name}.jsonl"
        return CorpusRequest([str(file)], *self.request.data.corpus.languages, "source,target")

    def _corpus_entry(self, name: str) -> dict[str, Any]:
        return {"corpus": self._corpus(name).files, "columns": self._corpus(name).columns}

    def _cache_entry(self, stage: str) -> dict[str, Any]:
        return {"cache": str(self.stages[stage].folder / "cache.zarr")}


def _version_of(teacher: TeacherIdentity) -> str:
    return f"{teacher.revision}, int8: {teacher.int8}"

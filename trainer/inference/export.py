"""A run's model as a folder that needs nothing from Stillhouse."""

import filecmp
import shutil
from importlib.metadata import requires
from pathlib import Path

from cache_tools.errors import UserError
from cache_tools.storage import durable
from trainer.runs.run_folder import RunFolder, finished_model

_LIBRARIES = ("ctranslate2", "regex", "sentencepiece", "sentencex", "tokenizers")


def export_run(run: Path, out: Path, overwrite: bool) -> None:
    if RunFolder(run).is_being_continued():
        raise UserError(
            f"{run} was continued and has not finished. Run its nmt command again to finish it, or export its "
            f"earlier model, {RunFolder(run).model}."
        )
    model, standalone = finished_model(run), standalone_files()
    if durable.holds_files(out):
        names, found = _model_files(model), _model_files(out)
        if found != names or (out.name == "model" and RunFolder(out.resolve().parent).exists):
            raise UserError(f"{out} is not an earlier export, so it was left alone. Choose another folder.")
        is_same = all(filecmp.cmp(model / name, out / name, shallow=False) for name in names)
        is_same &= all((out / name).read_bytes() == own for name, own in standalone.items() if (out / name).exists())
        if not (overwrite or is_same):
            raise UserError(f"{out} holds another export. Choose another folder, or give --overwrite.")
    with durable.replacing_folder(out.resolve()) as scratch:
        shutil.copytree(model, scratch, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        for name, content in standalone.items():
            (scratch / name).write_bytes(content)


def standalone_files() -> dict[str, bytes]:
    """Returns the module that translates, and its requirements with the bounds that Stillhouse has on them."""
    lines = [line for line in requires("stillhouse") or () if line.startswith(_LIBRARIES)]
    return {
        "translate.py": Path(__file__).with_name("translate.py").read_bytes(),
        "requirements.txt": "".join(f"{line}\n" for line in lines).encode(),
    }


def _model_files(root: Path) -> set[Path]:
    """Leaves out the standalone files, which an older export lacks, and what Python makes of them."""
    paths = {path.relative_to(root) for path in durable.files_in(root)} - set(map(Path, standalone_files()))
    return {path for path in paths if not path.match("__pycache__/translate.*.pyc")}

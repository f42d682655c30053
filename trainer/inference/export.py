"""A run's model as a folder that needs nothing from Stillhouse."""

import filecmp
import shutil
from importlib.metadata import requires
from pathlib import Path

from cache_tools.errors import UserError
from cache_tools.storage import durable
from trainer.inference.int8 import round_to_int8
from trainer.inference.translate import (
    CTRANSLATE2_SUBFOLDER,
    KNOWN_WORDS,
    SETTINGS,
    SOURCE_MODEL,
    TOKENIZER,
    translator_folder,
)
from trainer.runs.run_folder import PIPELINE_RECORD, RunFolder, finished_model

_LIBRARIES = ("ctranslate2", "regex", "sentencepiece", "sentencex", "tokenizers")
_FOR_TRANSFORMERS = ("config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json", TOKENIZER)
_FOR_CTRANSLATE2 = ("model.bin", *(f"{side}_vocabulary.json" for side in ("shared", "source", "target")))
# Every file that an export of any kind, from any release, can hold.
_EXPORTED = {
    *_FOR_TRANSFORMERS,
    *_FOR_CTRANSLATE2,
    SETTINGS,
    SOURCE_MODEL,
    KNOWN_WORDS,
    "README.md",
    "provenance.json",
}
_ROUNDED = "The weights are rounded to 8 bits. The scores above are from before that.\n\n"
USAGE = """\
## Use

In this folder, with Python 3.14 or newer:

```sh
pip install -r requirements.txt
python translate.py < input.txt > output.txt
```

Or from Python, with `folder` as this folder's path and `sentences` as a list of strings:

```python
import sys

sys.path.insert(0, folder)
from translate import Translator

translations = Translator(folder).translate(sentences)
```
"""


def export_run(run: Path, out: Path, overwrite: bool, int8: bool = False) -> None:
    if RunFolder(run).is_being_continued():
        raise UserError(
            f"{run} was continued and has not finished. Run its nmt command again to finish it, or export its "
            f"earlier model, {RunFolder(run).model}."
        )
    model, out = finished_model(run), out.resolve()
    if durable.holds_files(out) and not _is_export(out):
        raise UserError(f"{out} is not an earlier export, so it was left alone. Choose another folder.")
    with durable.replacing_folder(out) as scratch:
        shutil.copytree(model, scratch, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        for name, content in standalone_files().items():
            (scratch / name).write_bytes(content)
        if int8:
            _keep_only_int8(scratch)
        if not overwrite and not all(_is_same(out / name, scratch / name) for name in _files_of(out)):
            raise UserError(f"{out} holds another export. Choose another folder, or give --overwrite.")


def standalone_files() -> dict[str, bytes]:
    """Returns the module that translates, and its requirements with the bounds that Stillhouse has on them."""
    lines = [line for line in requires("stillhouse") or () if line.startswith(_LIBRARIES)]
    return {
        "translate.py": Path(__file__).with_name("translate.py").read_bytes(),
        "requirements.txt": "".join(f"{line}\n" for line in lines).encode(),
    }


def _keep_only_int8(export: Path) -> None:
    folder, card = translator_folder(export), export / "README.md"
    round_to_int8(folder / "model.bin")
    for name in _FOR_TRANSFORMERS if folder != export else ():
        (export / name).unlink(missing_ok=True)
    text = card.read_text(encoding="utf-8").partition("## Use\n")[0].removesuffix(_ROUNDED)
    text = text.replace("library_name: transformers", "library_name: ctranslate2")
    card.write_text(text + _ROUNDED + USAGE, encoding="utf-8")


def _is_export(folder: Path) -> bool:
    """The model folder of a run is no export: replacing it would change the run."""
    names = {path.as_posix().removeprefix(f"{CTRANSLATE2_SUBFOLDER}/") for path in _files_of(folder)}
    is_in_run = RunFolder(folder.parent).exists or (folder.parent / PIPELINE_RECORD).exists()
    is_own = {SETTINGS, "README.md"} <= names <= {*_EXPORTED, *standalone_files()}
    return is_own and not (folder.name == "model" and is_in_run)


def _files_of(folder: Path) -> list[Path]:
    """Leaves out what Python makes of translate.py."""
    paths = (path.relative_to(folder) for path in durable.files_in(folder)) if folder.exists() else ()
    return [path for path in paths if not path.match("__pycache__/translate.*.pyc")]


def _is_same(earlier: Path, new: Path) -> bool:
    return new.exists() and filecmp.cmp(earlier, new, shallow=False)

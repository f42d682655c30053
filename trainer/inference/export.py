"""A run's model as a folder that needs nothing from Stillhouse."""

import filecmp
import shutil
from pathlib import Path

from cache_tools.errors import UserError
from cache_tools.storage import durable
from trainer.runs.run_folder import RunFolder, finished_model


def export_run(run: Path, out: Path, overwrite: bool) -> None:
    if RunFolder(run).is_being_continued():
        raise UserError(
            f"{run} was continued and has not finished. Run its nmt command again to finish it, or export its "
            f"earlier model, {RunFolder(run).model}."
        )
    model = finished_model(run)
    if durable.holds_files(out):
        names, found = ({path.relative_to(root) for path in durable.files_in(root)} for root in (model, out))
        if found != names or (out.name == "model" and RunFolder(out.resolve().parent).exists):
            raise UserError(f"{out} is not an earlier export, so it was left alone. Choose another folder.")
        if not overwrite and not all(filecmp.cmp(model / name, out / name, shallow=False) for name in names):
            raise UserError(f"{out} holds another export. Choose another folder, or give --overwrite.")
    with durable.replacing_folder(out.resolve()) as scratch:
        shutil.copytree(model, scratch, dirs_exist_ok=True)

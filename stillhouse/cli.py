"""The `stillhouse` command. It only parses flags and prints."""

from pathlib import Path
from typing import Annotated

import typer

from cache_tools.commands import console
from cache_tools.commands.flag_groups import with_flag_groups
from teacher_server.commands import flags

app = console.new_app("")


@app.callback()
def commands() -> None:
    """Turn an LLM and a few thousand sentence pairs into a small translator."""


@app.command(no_args_is_help=True)
@with_flag_groups
def run(
    data: console.TrainingDataFlags,
    out: Annotated[Path, typer.Option(help="The folder for the model, the report and each stage's work.")],
    teacher: flags.TeacherFlags,
    placement: flags.PlacementFlags,
    source_text: flags.SourceTextOption = None,
    target_text: flags.TargetTextOption = None,
    synthetic: Annotated[
        int | None, typer.Option(min=0, help="The most pairs that the teacher adds. [default: by corpus and device]")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file with the stages' settings.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as train.epochs=80.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and stop.")] = False,
) -> None:
    """Clean a corpus, adapt the teacher, have it write more pairs, and train and export a student.

    Run the same command again to resume. A changed setting redoes only the stages that depend on it.
    """
    from stillhouse.request import RunRequest, checked_settings
    from trainer.config.file import read_settings

    given = read_settings(config, overrides or ())
    settings = checked_settings(given, data.corpus.languages, source_text, target_text, synthetic)
    request = RunRequest(data, out, teacher, placement, settings)
    from stillhouse import running

    if dry_run:
        print(running.plan(request))
    else:
        result = running.run(request)
        print(f"{result}\nThe model is {result.model}, and the report {result.report}.")


def main() -> None:
    console.run_app(app)

"""The `nmt` command. Each subcommand imports what it needs, so that the others start quickly."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cache_tools.commands import console
from cache_tools.errors import UserError

app = console.new_app("Train translation models from a logit cache, and use them.")

ConfigArgument = Annotated[
    list[str],
    typer.Argument(metavar="SETTINGS", help="A YAML file, key=value words such as 'valid=[a.de, a.en]', or both."),
]
RunArgument = Annotated[Path, typer.Argument(help="A finished run, or a folder that nmt export wrote.")]
BeamOption = Annotated[int | None, typer.Option(min=1, max=100, help="[default: the run's]")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Int8Option = Annotated[bool, typer.Option("--int8", help="Round the model to 8 bits: up to twice as fast.")]
StyleOption = Annotated[Literal["text", "json", "markdown", "latex"], typer.Option("--format", help="The table's.")]
CometOption = Annotated[
    bool, typer.Option("--comet", help="Add COMET. The first use installs it, apart from Stillhouse.")
]
_COMET_MODEL = "Unbabel/wmt22-comet-da"
CometModelOption = Annotated[
    str | None, typer.Option(help=f"A Hugging Face name or a .ckpt file. It implies --comet. [default: {_COMET_MODEL}]")
]
_LINES_AT_ONCE = 2048


@app.command()
def train(config: ConfigArgument) -> None:
    """Train a student or mBART. Run it again to resume, or with more epochs to go on."""
    from trainer.config.early_checks import check_early
    from trainer.config.file import file_and_overrides, load_config
    from trainer.config.schema import TrainConfig

    check_early(settings := load_config(TrainConfig, *file_and_overrides(config)))

    from trainer.jobs.train import train

    result = train(settings)
    _print_scores({"": result["scores"]}, result["overlap"])


@app.command()
def pivot(config: ConfigArgument) -> None:
    """Fine-tune mBART on A→English and English→B, then on A→B. Run it again to resume."""
    from trainer.config.early_checks import check_early
    from trainer.config.file import file_and_overrides, load_config
    from trainer.config.schema import PivotConfig

    check_early(settings := load_config(PivotConfig, *file_and_overrides(config)))

    from trainer.jobs.pivot import pivot

    result = pivot(settings)
    _print_scores({"zero-shot ": result["zero_shot"], "": result["scores"]}, result["overlap"])


@app.command()
def train_lm(config: ConfigArgument) -> None:
    """Train a language model on monolingual text, to serve as a teacher with the target-only prompt."""
    from trainer.config.early_checks import check_early
    from trainer.config.file import file_and_overrides, load_config
    from trainer.config.schema import LanguageModelConfig

    check_early(settings := load_config(LanguageModelConfig, *file_and_overrides(config)))

    from trainer import ranks
    from trainer.jobs.train_lm import train_language_model

    result = train_language_model(settings)
    if ranks.leave():
        print(f"valid loss {result['training']['loss']:.3f} nats a token")
        if overlap := result["overlap"]["valid"]:
            print(f"({overlap:,} of its sentences are in the training text)")
        print(f"Use it with --teacher {settings.out / 'model'} --prompt target-only")


@app.command()
def sweep(config: ConfigArgument, style: StyleOption = "text") -> None:
    """Train every combination of the values under the config's sweep key, and draw a heat map. It resumes."""
    from trainer.config.file import file_and_overrides
    from trainer.jobs.grid import Sweep

    grid = Sweep.load(*file_and_overrides(config))

    from trainer.evaluation.table import render
    from trainer.jobs.sweep import run_sweep

    if comparison := run_sweep(grid):
        print(render(comparison, style))


@app.command()
def translate(
    run: RunArgument,
    beam: BeamOption = None,
    n_best: Annotated[int, typer.Option(min=1, max=100, help="Above 1, print LINE<tab>SCORE<tab>TEXT for each.")] = 1,
    device: DeviceOption = "auto",
    int8: Int8Option = False,
    glossary: Annotated[str | None, typer.Option(help="A corpus of terms and their fixed translations.")] = None,
) -> None:
    """Translate standard input to standard output, one line for each line."""
    from cache_tools.corpus.files import read_lines
    from cache_tools.corpus.pairs import batched
    from trainer.inference.loading import open_translator

    translator = open_translator(run, device, int8, glossary)
    numbered = enumerate(read_lines(sys.stdin.buffer, "standard input"), 1)
    for batch in batched(numbered, 1 if sys.stdin.isatty() else _LINES_AT_ONCE):
        results = translator.n_best([line for _, line in batch], n_best, beam)
        for (number, _), hypotheses in zip(batch, results, strict=True):
            for text, score in hypotheses:
                print(f"{number}\t{score:.4f}\t{text}" if n_best > 1 else text)
        sys.stdout.flush()


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A finished run, an export, or a file with one translation a line.")],
    corpus: console.CorpusArgument,
    beam: BeamOption = None,
    tokenize: Annotated[
        Literal["13a", "intl", "zh", "char", "none"] | None, typer.Option(help="BLEU's. [default: the run's]")
    ] = None,
    source_lang: Annotated[str | None, typer.Option(help="For a file of translations.")] = None,
    target_lang: Annotated[str | None, typer.Option(help="For a file of translations.")] = None,
    comet: CometOption = False,
    comet_model: CometModelOption = None,
    columns: console.ColumnsOption = None,
    device: DeviceOption = "auto",
    int8: Int8Option = False,
    as_json: console.JsonOption = False,
) -> None:
    """Score translations of a corpus's sources against its targets, with BLEU, chrF and COMET."""
    from trainer.evaluation.evaluate import Evaluation
    from trainer.evaluation.scoring import describe

    evaluation = Evaluation(corpus, columns, tokenize, _comet_model(comet, comet_model), device)
    if not run.exists():
        raise UserError(f"{run} does not exist. Expected a run, an export or a file of translations.")
    if (is_file := not run.is_dir()) and (beam or int8):
        raise UserError(f"{run} is a file of translations, so --beam and --int8 would have no effect.")
    scores = evaluation.of_file(run, source_lang, target_lang) if is_file else evaluation.of_model(run, beam, int8)
    print(json.dumps(scores, indent=2) if as_json else describe(scores))


@app.command()
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]RUN...", help="Runs, folders of runs, or files of translations; baseline first."
        ),
    ],
    held_out: Annotated[Literal["test", "valid"], typer.Option("--set", help="The runs' own set to score.")] = "test",
    style: StyleOption = "text",
    html: Annotated[Path | None, typer.Option(help="Also write a page with learning curves and translations.")] = None,
    comet: CometOption = False,
    comet_model: CometModelOption = None,
    device: DeviceOption = "auto",
    as_json: console.JsonOption = False,
) -> None:
    """Print a table of systems, with mean and spread over seeds and a significance test against the first."""
    from trainer.evaluation.comparison import Comparison
    from trainer.evaluation.systems import read_experiment
    from trainer.evaluation.table import render

    experiment = read_experiment(runs, held_out)
    comparison = Comparison.of(experiment, _comet_model(comet, comet_model), device)
    print(render(comparison, "json" if as_json else style))
    if html:
        from trainer.evaluation.report import write_report

        write_report(experiment, comparison, html)


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    int8: Annotated[bool, typer.Option("--int8", help="Write the model in 8 bits alone: far smaller.")] = False,
) -> None:
    """Write a run's model, tokenizers and model card to a folder that is usable without Stillhouse."""
    from trainer.inference.export import export_run

    export_run(run, out, overwrite, int8)
    print(f"Exported to {out}. Its README.md shows how to use it.")


def _comet_model(is_wanted: bool, named: str | None) -> str | None:
    return named or (_COMET_MODEL if is_wanted else None)


def _print_scores(models: Mapping[str, Mapping[str, dict[str, Any]]], overlap: Mapping[str, int]) -> None:
    from trainer import ranks
    from trainer.evaluation.scoring import describe

    if not ranks.leave():
        return
    for model, sets in models.items():
        for name, scores in sets.items():
            print(f"{model}{name} ({scores['pairs']:,} pairs)\n{describe(scores | {'overlap': overlap[name]})}")


def main() -> None:
    console.run_app(app)

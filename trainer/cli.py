"""The `nmt` command. Each subcommand imports what it needs, so that the others start quickly."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cache_tools import console

app = console.new_app("Train translation models from a logit cache, and use them.")

ConfigArgument = Annotated[Path, typer.Argument(help="A YAML config.")]
OverridesArgument = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as epochs=80.")]
RunArgument = Annotated[Path, typer.Argument(help="A finished run, or a folder that nmt export wrote.")]
BeamOption = Annotated[int | None, typer.Option(min=1, max=100, help="[default: the run's]")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
_LINES_AT_ONCE = 2048


@app.command()
def train(config: ConfigArgument, overrides: OverridesArgument = None) -> None:
    """Train a student or mBART. Run it again to resume, or with more epochs to go on."""
    from trainer.config import TrainConfig
    from trainer.config_file import load_config

    settings = load_config(TrainConfig, config, overrides or ())

    from trainer.train import train

    _print_scores(train(settings)["scores"])


@app.command()
def pivot(config: ConfigArgument, overrides: OverridesArgument = None) -> None:
    """Fine-tune mBART on A→English and English→B, then on A→B. Run it again to resume."""
    from trainer.config import PivotConfig
    from trainer.config_file import load_config

    settings = load_config(PivotConfig, config, overrides or ())

    from trainer.pivot import pivot

    result = pivot(settings)
    _print_scores({f"zero-shot {name}": scores for name, scores in result["zero_shot"].items()} | result["scores"])


@app.command()
def translate(
    run: RunArgument,
    beam: BeamOption = None,
    n_best: Annotated[int, typer.Option(min=1, max=100, help="Above 1, print LINE<tab>SCORE<tab>TEXT for each.")] = 1,
    device: DeviceOption = "auto",
) -> None:
    """Translate standard input to standard output, one line for each line."""
    from cache_tools.corpus.files import read_lines
    from cache_tools.corpus.pairs import batched
    from trainer.inference.translator import Translator

    translator = Translator.of_run(run, device)
    numbered = enumerate(read_lines(sys.stdin.buffer, "standard input"), 1)
    for batch in batched(numbered, 1 if sys.stdin.isatty() else _LINES_AT_ONCE):
        results = translator.n_best([line for _, line in batch], n_best, beam)
        for (number, _), hypotheses in zip(batch, results, strict=True):
            for text, score in hypotheses:
                print(f"{number}\t{score:.4f}\t{text}" if n_best > 1 else text)
        sys.stdout.flush()


@app.command()
def evaluate(
    run: RunArgument,
    corpus: console.CorpusArgument,
    beam: BeamOption = None,
    tokenize: Annotated[
        Literal["13a", "intl", "zh", "char", "none"] | None, typer.Option(help="BLEU's. [default: the run's]")
    ] = None,
    columns: console.ColumnsOption = None,
    device: DeviceOption = "auto",
    as_json: console.JsonOption = False,
) -> None:
    """Translate a corpus's sources, and score them against its targets with BLEU and chrF."""
    from cache_tools.corpus.reader import read_corpus
    from trainer.inference import scoring
    from trainer.inference.translator import Translator

    translator = Translator.of_run(run, device)
    pairs = read_corpus(corpus, translator.settings.source_lang, translator.settings.target_lang, columns)
    pairs.skipped.warn(pairs.name)
    scores, _ = scoring.evaluate(translator, list(pairs), beam, tokenize)
    print(json.dumps(scores, indent=2) if as_json else scoring.describe(scores))


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a run's model, tokenizers and model card to a folder that is usable without Stillhouse."""
    from trainer.inference.export import export_run

    export_run(run, out, overwrite)
    print(f"Exported to {out}. Its README.md shows how to use it.")


def _print_scores(sets: Mapping[str, dict[str, Any]]) -> None:
    from trainer.inference.scoring import describe

    for name, scores in sets.items():
        print(f"{name} ({scores['pairs']:,} pairs)\n{describe(scores)}")


def main() -> None:
    console.run_app(app)

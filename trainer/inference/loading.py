"""Opening a translator on the right device, with errors that name their cause."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cache_tools.corpus.reader import read_corpus
from cache_tools.errors import UserError
from cache_tools.reporting import log
from trainer.inference.placement import placement
from trainer.inference.translate import SETTINGS, Translator, TranslatorSettings, translator_folder
from trainer.runs.run_folder import finished_model, read_json


def open_translator(run: Path, device: str = "auto", int8: bool = False, glossary: str | None = None) -> Translator:
    """`run` is a finished run or an export, and `glossary` a corpus of terms."""
    folder = translator_folder(finished_model(run))
    settings = TranslatorSettings(**read_json(folder / SETTINGS))
    translator = load_translator(folder, settings, device, int8, _read_glossary(glossary, settings) if glossary else {})
    engine = translator.network.engine
    log.info("Translating on the %s in %s", "CPU" if engine.device == "cpu" else "GPU", engine.compute_type)
    return translator


def load_translator(
    folder: Path,
    settings: TranslatorSettings,
    device: str,
    int8: bool = False,
    glossary: Mapping[str, str] | None = None,
) -> Translator:
    options = placement(device) | {"compute_type": "int8" if int8 else "default"}
    try:
        # CTranslate2 sets the OpenMP thread count of the thread that loads it, which torch would train with.
        with ThreadPoolExecutor(1) as loader:
            return loader.submit(Translator, folder, glossary, settings, **options).result()
    except (RuntimeError, ValueError) as error:
        raise UserError(f"The model in {folder} cannot be loaded on {device}: {error}") from None


def _read_glossary(file: str, settings: TranslatorSettings) -> dict[str, str]:
    pairs = read_corpus([file], settings.source_lang, settings.target_lang)
    pairs.skipped.warn(pairs.name)
    glossary: dict[str, str] = {}
    for pair in pairs:
        if glossary.setdefault(pair.source.lower(), pair.target) != pair.target:
            raise UserError(f"{pairs.name}, line {pair.line}: {pair.source!r} has a second translation. Keep one.")
    return glossary

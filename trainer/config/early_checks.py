"""The mistakes in a config that can be found before torch is imported, which takes seconds."""

from collections.abc import Iterator

from cache_tools.cache.records import Ledger
from cache_tools.compute.device_names import parse_device
from cache_tools.corpus.files import CorpusFile
from trainer.config.schema import Data, LanguageModelConfig, Section, StoredRun


def check_early(config: StoredRun) -> None:
    parse_device(config.device)
    texts = [config.text, config.valid] if isinstance(config, LanguageModelConfig) else []
    for data in _all_data(config):
        texts += data.corpus or []
        if data.cache and "://" not in data.cache:
            Ledger(data.cache)
    for location in texts:
        if location and "://" not in location:
            CorpusFile(location).require_present()


def _all_data(section: Section) -> Iterator[Data]:
    for _, value in section:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Data):
                yield item
                yield from _all_data(item)

"""`nmt evaluate`: a model's translations, or a file of anyone's, against a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.held_out import with_real_references
from cache_tools.corpus.pairs import Pair
from cache_tools.corpus.reader import read_corpus
from cache_tools.errors import UserError
from trainer.evaluation.comet import comet_scores
from trainer.evaluation.scoring import read_translations, score
from trainer.runs.overlap import count_overlap
from trainer.runs.run_folder import RunFolder


@dataclass(frozen=True)
class Evaluation:
    corpus: Sequence[str]
    columns: str | None
    tokenizer: str | None
    comet_model: str | None
    device: str

    def of_model(self, run: Path, beam: int | None, int8: bool) -> dict[str, Any]:
        from trainer.inference.loading import open_translator  # slow to import

        translator = open_translator(run, self.device, int8)
        settings = translator.settings
        pairs = self._pairs(settings.source_lang, settings.target_lang)
        translations = translator.translate([pair.source for pair in pairs], beam)
        del translator  # COMET may need its GPU
        scores = score(translations, pairs, settings.target_lang, self.tokenizer or settings.bleu_tokenizer)
        record = RunFolder(run).trained_sentences  # an export has none, since it would give the training data away
        scores["overlap"] = count_overlap(record, pairs) if record.exists() else None
        return scores | {"beam": beam or settings.beam, "int8": int8} | self._comet(translations, pairs)

    def of_file(self, file: Path, source_lang: str | None, target_lang: str | None) -> dict[str, Any]:
        if not (source_lang and target_lang):
            raise UserError(f"{file} is a file of translations, so give --source-lang and --target-lang.")
        pairs = self._pairs(source_lang, target_lang)
        source_lines = sum(1 for _ in CorpusFile(self.corpus[0]).lines()) if len(self.corpus) == 2 else None
        translations = read_translations(str(file), pairs, source_lines)
        return score(translations, pairs, target_lang, self.tokenizer) | self._comet(translations, pairs)

    def _pairs(self, source_lang: str, target_lang: str) -> list[Pair]:
        pairs = read_corpus(self.corpus, source_lang, target_lang, self.columns)
        pairs.skipped.warn(pairs.name)
        return list(with_real_references(pairs, pairs.name))

    def _comet(self, translations: Sequence[str], pairs: Sequence[Pair]) -> dict[str, Any]:
        if not self.comet_model:
            return {}
        [mean] = comet_scores(self.comet_model, pairs, [translations], self.device)
        return {"comet": mean, "comet_signature": self.comet_model}

#!/usr/bin/env bash
# Two students with no teacher, how each copes with unusual text, and what `init` gains. Run it from a clone.
#
#     recipes/robustness.sh MULTI30K STRINGS [OUT]
#
# MULTI30K is as in multi30k/common.sh. STRINGS holds train, valid and test as .jsonl, with the keys de and en.
set -euo pipefail
captions=$1 strings=$2 out=${3:-work/robustness}
student=(nmt train source_lang=de target_lang=en)

"${student[@]}" "corpus=$strings/train.jsonl" "valid=$strings/valid.jsonl" "test=$strings/test.jsonl" "out=$out/strings"
python -m benchmarks.robustness "$out/strings" "$strings/test.jsonl"

"${student[@]}" "corpus={corpus: [$captions/train.de, $captions/train.en], limit: 4000}" "out=$out/captions" \
  "valid=[$captions/valid.de, $captions/valid.en]" "test=[$captions/test.de, $captions/test.en]"
python -m benchmarks.robustness "$out/captions" "$captions/test.de" "$captions/test.en"

# The student of interface strings trains on with 1,000 captions, beside a new student of those alone.
few=("corpus={corpus: [$captions/train.de, $captions/train.en], limit: 1000}"
  "valid=[$captions/valid.de, $captions/valid.en]" "test=[$captions/test.de, $captions/test.en]")
nmt evaluate "$out/strings" "$captions/test.de" "$captions/test.en"
"${student[@]}" "${few[@]}" "out=$out/few"
"${student[@]}" "${few[@]}" "out=$out/continued" "init=$out/strings"

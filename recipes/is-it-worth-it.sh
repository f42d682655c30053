#!/usr/bin/env bash
# The probe's verdict, and then a student with and without the teacher, on a sample of any corpus.
#
#     recipes/is-it-worth-it.sh DATA SOURCE TARGET PAIRS [TEACHER] [OUT]
#
# DATA holds train, valid and test for both languages.
set -euo pipefail
data=$1 source=$2 target=$3 pairs=$4 teacher=${5:-HuggingFaceTB/SmolLM2-360M-Instruct} out=${6:-work/$2-$3}
corpus=("$data/train.$source" "$data/train.$target" --source-lang "$source" --target-lang "$target" --teacher "$teacher")
student=(nmt train "valid=[$data/valid.$source, $data/valid.$target]"
  "test=[$data/test.$source, $data/test.$target]")

teacher probe "${corpus[@]}" --prompt concise
precompute-logits "${corpus[@]}" --sample "$pairs" --out "$out/cache.zarr"
"${student[@]}" "cache=$out/cache.zarr" distill.weight=0 "out=$out/base"
"${student[@]}" "cache=$out/cache.zarr" "out=$out/distilled"
nmt compare "$out/base" "$out/distilled"

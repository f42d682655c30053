#!/usr/bin/env bash
# The reference experiment: a student of the first 4,000 Multi30k de→en pairs, with and without a teacher.
#
#     recipes/multi30k/run.sh DATA [OUT]
#
# DATA holds train, valid and test (test_2016_flickr) as .de and .en, from data/task1/raw of github.com/multi30k/dataset.
set -euo pipefail
data=$1 out=${2:-work/multi30k} here=$(dirname "$0")
teacher=HuggingFaceTB/SmolLM2-360M-Instruct
held_out=("valid=[$data/valid.de, $data/valid.en]" "test=[$data/test.de, $data/test.en]")

precompute-logits "$data/train.de" "$data/train.en" --source-lang de --target-lang en --limit 4000 \
  --teacher "$teacher" --out "$out/cache.zarr"
teacher audit "$out/cache.zarr"
nmt train "$here/baseline.yaml" "corpus.corpus=[$data/train.de, $data/train.en]" "${held_out[@]}" "out=$out/baseline"
nmt train "$here/distilled.yaml" "cache=$out/cache.zarr" "${held_out[@]}" "out=$out/distilled"

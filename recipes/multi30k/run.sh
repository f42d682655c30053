#!/usr/bin/env bash
# The reference experiment: the paper's five systems on the first 4,000 Multi30k de→en pairs. See common.sh.
source "$(dirname "$0")/common.sh"

cache instruct "$smol-360M-Instruct"
for seed in 1 2 3; do
  baseline $seed
  student LLM-Ins-KD $seed "cache=$out/instruct.zarr"
done

tail -n +4001 "$data/train.en" >"$out/other.en"
nmt train-lm "text=$out/other.en" "valid=$data/valid.en" "target_tokenizer=$smol-360M-Instruct" epochs=10 \
  "out=$out/lm"
cache lm "$out/lm/model" --prompt target-only
student LM-KD 1 "cache=$out/lm.zarr"

cache pre-trained "$smol-360M" --prompt target-only
student LLM-KD 1 "cache=$out/pre-trained.zarr"

teacher translate "$data/test.de" "${languages[@]}" --teacher "$smol-360M-Instruct" --prompt concise --out "$out/prompted"

nmt compare "$out"/{base,LM-KD,LLM-KD,LLM-Ins-KD,prompted} --format markdown --html "$out/systems.html"

#!/usr/bin/env bash
# SmolLM3-3B, which has Llama 3's vocabulary: its cache's size and fidelity, and its own translations. See common.sh.
source "$(dirname "$0")/common.sh"
teacher=HuggingFaceTB/SmolLM3-3B

cache smollm3 "$teacher" --limit 1200
teacher audit "$out/smollm3.zarr"

head -n 128 "$data/valid.de" >"$out/first.de"
head -n 128 "$data/valid.en" >"$out/first.en"
teacher translate "$out/first.de" "${languages[@]}" --teacher "$teacher" --out "$out/smollm3.en"
nmt evaluate "$out/smollm3.en" "$out/first.de" "$out/first.en" "${languages[@]}"

teacher probe "$data/train.de" "$data/train.en" "${languages[@]}" --teacher "$teacher"

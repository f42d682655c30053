#!/usr/bin/env bash
# SmolLM2-1.7B as the teacher: of the 4,000 pairs alone, and then of its own translations too. See common.sh.
source "$(dirname "$0")/common.sh"
teacher=$smol-1.7B-Instruct

for seed in 1 2 3; do baseline $seed; done
cache large "$teacher" --shots 4
student large 1 "cache=$out/large.zarr"

sed -n 4001,7072p "$data/train.de" >"$out/extra.de"
teacher translate "$out/extra.de" "${languages[@]}" --teacher "$teacher" --prompt concise --out "$out/extra.en"
precompute-logits "$out/extra.de" "$out/extra.en" "${languages[@]}" --teacher "$teacher" --out "$out/extra.zarr"
student untagged 1 "cache=[$out/large.zarr, {cache: $out/extra.zarr, tagged: false}]"
student tagged 1 "cache=[$out/large.zarr, $out/extra.zarr]"

nmt compare "$out"/{base,large,untagged,tagged} --format markdown

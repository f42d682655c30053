#!/usr/bin/env bash
# `stillhouse run` on the first 4,000 pairs, with the German of the next 5,000 as monolingual text. See common.sh.
source "$(dirname "$0")/common.sh"

head -n 4000 "$data/train.de" >"$out/pairs.de"
head -n 4000 "$data/train.en" >"$out/pairs.en"
sed -n 4001,9000p "$data/train.de" >"$out/mono.de"

stillhouse run "$out/pairs.de" "$out/pairs.en" "${languages[@]}" --teacher "$smol-360M-Instruct" --out "$out/one-command" \
  --source-text "$out/mono.de" \
  --valid "$data/valid.de" --valid "$data/valid.en" --test "$data/test.de" --test "$data/test.en"

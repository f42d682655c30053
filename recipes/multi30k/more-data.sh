#!/usr/bin/env bash
# The teacher is adapted to the first 4,000 pairs, and translates the German of the next 3,000. See common.sh.
source "$(dirname "$0")/common.sh"

head -n 4000 "$data/train.de" >"$out/pairs.de"
head -n 4000 "$data/train.en" >"$out/pairs.en"
sed -n 4001,7000p "$data/train.de" >"$out/mono.de"
corpus=("$out/pairs.de" "$out/pairs.en" "${languages[@]}"
  --valid "$data/valid.de" --valid "$data/valid.en" --test "$data/test.de" --test "$data/test.en")

teacher adapt "${corpus[@]}" --teacher "$smol-360M-Instruct" --one-direction --out "$out/360M-adapted"
teacher expand "${corpus[@]}" --teacher "$out/360M-adapted" --source-text "$out/mono.de" --out "$out/more.jsonl"

de_en=(source_lang=de target_lang=en)
student plain 1 "corpus={corpus: [$data/train.de, $data/train.en], limit: 4000}" "${de_en[@]}"
student teacher 1 "data=[[$out/pairs.de, $out/pairs.en], $out/more.jsonl]" "${de_en[@]}"
nmt compare "$out/plain" "$out/teacher"

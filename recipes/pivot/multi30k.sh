#!/usr/bin/env bash
# Multi30k de→cs from three disjoint slices: direct only, two-stage, and unequal slices at T = 1 and T = ∞.
#
#     recipes/pivot/multi30k.sh DATA [OUT]
#
# DATA holds train, valid and test (test_2016_flickr) as .de, .en and .cs, from github.com/multi30k/dataset.
set -euo pipefail
data=$1 out=${2:-work/pivot} here=$(dirname "$0")
mkdir -p "$out"
[ -e "$out/small-mbart/tokenizer_config.json" ] || python "$here/make_small_mbart.py" "$out/small-mbart"

slice() { # source language, target language, lines -> a task's settings
  for language in "$1" "$2"; do sed -n "$3p" "$data/train.$language" > "$out/$1-$2.$language"; done
  echo "{corpus: [$out/$1-$2.$1, $out/$1-$2.$2]}"
}
valid() { echo "{corpus: [$data/valid.$1, $data/valid.$2], limit: $3}"; }
pivot() {
  run=$out/$1 && shift
  nmt pivot "$here/multi30k.yaml" "out=$run" "model=$out/small-mbart" "direct=$(slice de cs 24001,26000)" \
    "valid=$(valid de cs 500)" "test=[$data/test.de, $data/test.cs]" "$@"
  for model in "$run/stage1/model" "$run/model"; do
    [ ! -d "$model" ] || { echo "$model, word BLEU:" && nmt evaluate "$model" "$data/test.de" "$data/test.cs" --tokenize 13a; }
  done
}
tasks=(
  "to_pivot=$(slice de en 1,12000)" "to_pivot.valid=$(valid de en 200)"
  "from_pivot=$(slice en cs 12001,24000)" "from_pivot.valid=$(valid en cs 200)"
)
unequal=("${tasks[@]}" from_pivot.limit=1000 stage1.max_updates=800)

pivot two-stage "${tasks[@]}"
pivot direct
pivot unequal-t1 "${unequal[@]}" stage1.temperature=1
pivot unequal-uniform "${unequal[@]}"

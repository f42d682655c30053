#!/usr/bin/env bash
# A small mBART on the reference experiment's 4,000 pairs, with and without the cache's teacher.
#
#     recipes/pivot/distil.sh DATA CACHE [OUT]
#
# DATA and CACHE are those of recipes/multi30k/run.sh.
set -euo pipefail
data=$1 cache=$2 out=${3:-work/pivot} here=$(dirname "$0")
[ -e "$out/small-mbart/tokenizer_config.json" ] || python "$here/make_small_mbart.py" "$out/small-mbart"
train() {
  nmt train "$here/distil.yaml" "model=$out/small-mbart" "cache=$cache" \
    "valid=[$data/valid.de, $data/valid.en]" "test=[$data/test.de, $data/test.en]" "$@"
}
train "out=$out/with-teacher"
train "out=$out/without-teacher" distill.weight=0

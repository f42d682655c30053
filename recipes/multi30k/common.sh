# What the scripts here share. They take DATA [OUT], resume, and reuse each other's caches and runs.
#
# DATA holds train, valid and test (test_2016_flickr) as .de and .en, from data/task1/raw of github.com/multi30k/dataset.
set -euo pipefail
data=$1 out=${2:-work/multi30k}
smol=HuggingFaceTB/SmolLM2
languages=(--source-lang de --target-lang en)
mkdir -p "$out"

cache() { # NAME TEACHER [OPTION ...]
  precompute-logits "$data/train.de" "$data/train.en" "${languages[@]}" --limit 4000 --out "$out/$1.zarr" --teacher "${@:2}"
}

student() { # NAME SEED [KEY=VALUE ...]
  nmt train "valid=[$data/valid.de, $data/valid.en]" "test=[$data/test.de, $data/test.en]" \
    "out=$out/$1/$2" "seed=$2" "${@:3}"
}

baseline() { # SEED
  student base "$1" "corpus={corpus: [$data/train.de, $data/train.en], limit: 4000}" source_lang=de target_lang=en \
    "target_tokenizer=$smol-360M-Instruct"
}

#!/usr/bin/env bash
# One column of the paper's Table 1. README.md says where the data comes from, and what the paper scored.
#
#     recipes/llm-prior/run.sh DATA SOURCE TARGET 10k|full [KEY=VALUE ...]
#
# DATA holds train, valid and test for both languages, and mono.TARGET. KEY=VALUE goes to every training run.
set -euo pipefail
data=$1 source=$2 target=$3 size=$4 here=$(dirname "$0")
shift 4
root=${OUT:-work/llm-prior}
out=$root/$source-$target-$size
read -ra teachers <<<"${TEACHERS:-meta-llama/Llama-3.2-1B meta-llama/Llama-3.2-3B}"
case $size in
  10k) sample=(--sample 10000) sample_key=corpus.sample=10000 ;;
  full) sample=() sample_key=corpus.sample= ;;
  *) echo "error: the size is $size. Expected 10k or full." >&2 && exit 1 ;;
esac
languages=(--source-lang "$source" --target-lang "$target")
student=(nmt train "$here/student.yaml" "$@" "valid=[$data/valid.$source, $data/valid.$target]"
  "test=[$data/test.$source, $data/test.$target]")
systems=("base=$out/base")

distil() { # NAME TEACHER PROMPT
  local folder
  folder=$out/$1-$(basename "$2")
  precompute-logits "$data/train.$source" "$data/train.$target" "${languages[@]}" "${sample[@]}" \
    --teacher "$2" --prompt "$3" --tail-rank full --out "$folder.zarr"
  "${student[@]}" "cache=$folder.zarr" "out=$folder"
  systems+=("$1 ($(basename "$2"))=$folder")
}

"${student[@]}" "corpus.corpus=[$data/train.$source, $data/train.$target]" "$sample_key" "source_lang=$source" \
  "target_lang=$target" "target_tokenizer=${teachers[0]}" "out=$out/base"

nmt train-lm "$here/language-model.yaml" "$@" "text=$data/mono.$target" "valid=$data/valid.$target" \
  "target_tokenizer=${teachers[0]}" "out=$root/$source-$target-lm"
distil LM-KD "$root/$source-$target-lm/model" target-only

for teacher in "${teachers[@]}"; do
  distil LLM-KD "$teacher" target-only
  distil LLM-Ins-KD "$teacher-Instruct" paper
  prompted=$root/$source-$target-$(basename "$teacher")-Instruct.txt
  teacher translate "$data/test.$source" "${languages[@]}" --teacher "$teacher-Instruct" --prompt paper \
    --temperature 1 --out "$prompted"
  systems+=("prompted ($(basename "$teacher"))=$prompted")
done

nmt compare "${systems[@]}" --comet-model "${COMET-Unbabel/wmt22-comet-da}" --html "$out/report.html"

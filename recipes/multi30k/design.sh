#!/usr/bin/env bash
# What the tail and the KL's direction are worth. See common.sh.
source "$(dirname "$0")/common.sh"

cache instruct "$smol-360M-Instruct"
for seed in 1 2 3; do student LLM-Ins-KD $seed "cache=$out/instruct.zarr"; done
student reverse 1 "cache=$out/instruct.zarr" distill.direction=reverse
for rank in 0 full; do
  cache "rank-$rank" "$smol-360M-Instruct" --tail-rank $rank
  student "rank-$rank" 1 "cache=$out/rank-$rank.zarr"
done
student top-k 1 "cache=$out/rank-0.zarr" distill.tail=false

nmt compare "$out"/{LLM-Ins-KD,top-k,rank-0,rank-full,reverse} --format markdown
for name in rank-0 instruct rank-full; do logit-cache info "$out/$name.zarr" | grep '^bytes'; done

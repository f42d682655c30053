# The pivot paper's zh→vi, where it scored 53.28 character BLEU. Every setting left out is the paper's.
# Its data: zh–vi from CCMT 2023, en–zh from the WMT 2022 news task, and en–vi from OPUS-100.
source_lang: zh
target_lang: vi
to_pivot: [data/en-zh/train.zh, data/en-zh/train.en]
from_pivot: [data/en-vi/train.en, data/en-vi/train.vi]
direct: [data/zh-vi/train.zh, data/zh-vi/train.vi]
out: runs/zh-vi

# The pivot paper's vi→zh, where it scored 48.71 character BLEU. Every setting left out is the paper's.
# Its data: zh–vi from CCMT 2023, en–zh from the WMT 2022 news task, and en–vi from OPUS-100.
source_lang: vi
target_lang: zh
to_pivot: [data/en-vi/train.vi, data/en-vi/train.en]
from_pivot: [data/en-zh/train.en, data/en-zh/train.zh]
direct: [data/zh-vi/train.vi, data/zh-vi/train.zh]
out: runs/vi-zh

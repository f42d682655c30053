# The pivot paper's mn→zh, where it scored 38.20 character BLEU. Every setting left out is the paper's.
# Its data: zh–mn from CCMT 2023, en–zh from the WMT 2022 news task, and en–mn from OPUS-100.
source_lang: mn
target_lang: zh
to_pivot: [data/en-mn/train.mn, data/en-mn/train.en]
from_pivot: [data/en-zh/train.en, data/en-zh/train.zh]
direct: [data/zh-mn/train.mn, data/zh-mn/train.zh]
out: runs/mn-zh

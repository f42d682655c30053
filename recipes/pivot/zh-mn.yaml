# The pivot paper's zh→mn, where it scored 40.67 character BLEU. Every setting left out is the paper's.
# Its data: zh–mn from CCMT 2023, en–zh from the WMT 2022 news task, and en–mn from OPUS-100.
source_lang: zh
target_lang: mn
to_pivot: [data/en-zh/train.zh, data/en-zh/train.en]
from_pivot: [data/en-mn/train.en, data/en-mn/train.mn]
direct: [data/zh-mn/train.zh, data/zh-mn/train.mn]
out: runs/zh-mn

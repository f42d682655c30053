# The pivot paper's zh→cs, where it scored 31.43 character BLEU. Every setting left out is the paper's.
# Its data: zh–cs from CCMT 2023, en–zh from the WMT 2022 news task, and en–cs from the WMT 2022 news task.
source_lang: zh
target_lang: cs
to_pivot: [data/en-zh/train.zh, data/en-zh/train.en]
from_pivot: [data/en-cs/train.en, data/en-cs/train.cs]
direct: [data/zh-cs/train.zh, data/zh-cs/train.cs]
out: runs/zh-cs

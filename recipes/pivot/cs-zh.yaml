# The pivot paper's cs→zh, where it scored 53.33 character BLEU. Every setting left out is the paper's.
# Its data: zh–cs from CCMT 2023, en–zh from the WMT 2022 news task, and en–cs from the WMT 2022 news task.
source_lang: cs
target_lang: zh
to_pivot: [data/en-cs/train.cs, data/en-cs/train.en]
from_pivot: [data/en-zh/train.en, data/en-zh/train.zh]
direct: [data/zh-cs/train.cs, data/zh-cs/train.zh]
out: runs/cs-zh

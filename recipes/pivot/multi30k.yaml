# A small mBART with no pre-training, so the learning rate is far above the paper's. multi30k.sh adds the paths.
source_lang: de
target_lang: cs
learning_rate: 2e-3
warmup: 100
decay: inverse_sqrt
dropout: 0.2
batch_tokens: 768
keep_checkpoints: 4
epochs: 60
validate_every: 90
patience: 4
stage1:
  learning_rate: 4e-3
  warmup: 300
  dropout: 0.05
  max_updates: 2400
  validate_every: 200
  keep_checkpoints: 3

# A small mBART with no pre-training, so the learning rate is far above the paper's. distil.sh adds the paths.
learning_rate: 4e-3
warmup: 300
decay: inverse_sqrt
dropout: 0.1
batch_tokens: 768
epochs: 24
validate_every: 160
keep_checkpoints: 4

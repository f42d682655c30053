# The paper's language model for LM-KD, in the student's tokens. run.sh adds the text.
model: base
prune: false
dropout: 0.3
batch_sentences: 32
learning_rate: 5e-4
warmup: 0
decay: none
weight_decay: 0
epochs: 50
validate_every: epoch
patience: 10
average_checkpoints: false

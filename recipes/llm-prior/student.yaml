# The paper's student and its training. run.sh adds the data.
model: base
source_pieces: 16000
prune: false
embeddings: random
dropout: 0.3
label_smoothing: 0
split_pieces: 0
scramble_names: 0
drop_full_stops: 0
moving_average: 0
batch_sentences: 32
learning_rate: 5e-4
warmup: 0
decay: none
weight_decay: 0
epochs: 50
validate_every: epoch
stop_on: loss
patience: 10
average_checkpoints: false
bleu_tokenizer: 13a
distill: {weight: 0.5, temperature: 2}

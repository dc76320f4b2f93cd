# The model card's size and recipe. It needs an accelerator; card-small.yaml is the same recipe for a CPU.
game: mouse
rules: original
model:
  state_dim: 828
  hidden_dim: 1024
  vocab_size: 113
  max_program_length: 12
  num_layers: 16
  num_heads: 16
  num_kv_heads: 4
  ff_dim: 4096
  dropout: 0.1
  end_token: 112
supervised:
  teacher: running-max
  games: 10000
  winning_only: true
  epochs: 40
  batch: 4096
  accumulate: 4
  learning_rate: 3e-5
  schedule: cosine
  evaluate_every: 50
  checkpoint_every: 50
shard_weights: true

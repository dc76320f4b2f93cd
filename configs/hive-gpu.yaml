# The network and the stages of `hive`, with batches that fill a GPU. It has not been timed on one.
game: hive
model: {hidden_dim: 96, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 192}
supervised:
  teacher: minimax
  games: 40000
  batch: 2048
  optimiser: muon
  learning_rate: 0.005
  evaluate_every: 1000
  checkpoint_every: 1000
reinforcement:
  steps: 400
  lanes: 8192
  turns: 32
  batch: 16384
  optimiser: muon
  learning_rate: 0.002
  entropy: 0.03
  discount: 0.995
  trace: 0.9
  reward: {won: 1.0, hp: 0.002, to_go: -0.005}
  evaluate_every: 50
  checkpoint_every: 50
evaluation_games: 8192

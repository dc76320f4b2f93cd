# The network and the stages of `mouse`, with batches that fill a GPU. It has not been timed on one.
game: mouse
model: {hidden_dim: 64, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 128}
supervised:
  teacher: blind-planner
  games: 200000
  batch: 2048
  optimiser: muon
  learning_rate: 0.006
  value_weight: 0.1
  evaluate_every: 2000
  checkpoint_every: 2000
reinforcement:
  steps: 300
  lanes: 8192
  turns: 16
  openings: 3
  batch: 8192
  optimiser: muon
  learning_rate: 0.001
  value_weight: 4
  entropy: 0.002
  discount: 0.998
  trace: 0.94
  futures: 16
  reward: {won: 1.0, life: 0.1, cheese_left: -0.005, score: 0.00006}
  evaluate_every: 50
  checkpoint_every: 50
evaluation_games: 8192

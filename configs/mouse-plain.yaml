# The shipped `mouse-plain`, the card's kind of network: 828 numbers in, and no designed features. It is sized for a GPU.
game: mouse
model: {hidden_dim: 256, num_layers: 4, num_heads: 8, num_kv_heads: 2, ff_dim: 1024, cursor: false}
supervised:
  teacher: blind-planner
  games: 1500000
  batch: 8192
  optimiser: muon
  learning_rate: 0.003
  value_weight: 0.1
  evaluate_every: 1000
  checkpoint_every: 1000
reinforcement:
  steps: 400
  lanes: 8192
  turns: 16
  openings: 3
  batch: 16384
  optimiser: muon
  learning_rate: 0.0003
  schedule: linear
  value_weight: 6
  entropy: 0.001
  discount: 0.999
  trace: 0.94
  futures: 16
  reward: {won: 1.0, life: 0.05, cheese_left: -0.002, score: 0.00003}
  evaluate_every: 50
  checkpoint_every: 50
evaluation_games: 8192

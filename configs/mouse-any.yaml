# The first stage of the shipped `mouse-any`. It learns by playing alone, on generated mazes, and is sized for a GPU.
game: mouse
maze: random
model: {hidden_dim: 128, num_layers: 3, num_heads: 4, num_kv_heads: 2, ff_dim: 256}
reinforcement:
  steps: 600
  lanes: 8192
  turns: 16
  openings: 3
  batch: 8192
  optimiser: muon
  learning_rate: 0.002
  value_weight: 4
  entropy: 0.005
  discount: 0.998
  trace: 0.92
  futures: 16
  reward: {won: 1.0, life: 0.1, cheese_left: -0.008, score: 0.00002}
  evaluate_every: 100
  checkpoint_every: 100
evaluation_games: 32768

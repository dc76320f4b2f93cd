# The first stage of the shipped `mouse`; with `--rules original`, of `mouse-original`.
# It imitates the planner that sees only what it does, and then improves by playing.
game: mouse
model: {hidden_dim: 64, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 128}
supervised:
  teacher: blind-planner
  teacher_weights: [4.72, 2.6, 0.61, -1.3, -7.8, 0.11, -0.95, 0.1, -0.36, 0.37, 2.9, 0.55, 1.38, 0.45]
  games: 50000
  batch: 256
  optimiser: muon
  learning_rate: 0.004
  value_weight: 0.1
  evaluate_every: 1000
  checkpoint_every: 1000
reinforcement:
  steps: 750
  lanes: 256
  turns: 16
  batch: 1024
  optimiser: muon
  learning_rate: 0.0007
  value_weight: 4
  entropy: 0.002
  discount: 0.998
  trace: 0.94
  futures: 16
  reward: {won: 1.0, life: 0.1, cheese_left: -0.005, score: 0.00006}
  evaluate_every: 75
  checkpoint_every: 75
evaluation_games: 2048

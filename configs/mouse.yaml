# The first stage of the shipped `mouse`; with `--rules original`, of `mouse-original`.
# It imitates the planner that sees only what it does, and then improves by playing.
game: mouse
model: {hidden_dim: 64, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 128}
supervised:
  teacher: blind-planner
  teacher_weights: [4.87, 2.36, 0.5, -1.31, -7.82, 0.12, -0.86, 0.12, -0.28, 0.36, 3.22, 0.58, 1.34, 0.43]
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

# The shipped `mouse-any` model: `mouse.yaml`'s recipe, with a new generated maze in every game.
game: mouse
maze: random
model: {hidden_dim: 64, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 128}
supervised:
  teacher: blind-planner
  teacher_weights: [4.7, 2.118, 0.64, -1.514, -6.912, 0.072, -0.637, 0.4, -0.057, 0.08, 2.336, 1.11, 0.997, 0.2]
  games: 25000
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
  openings: 3
  batch: 1024
  optimiser: muon
  learning_rate: 0.001
  value_weight: 4
  entropy: 0.003
  discount: 0.998
  trace: 0.93
  futures: 16
  reward: {won: 1.0, life: 0.1, cheese_left: -0.008, score: 0.00002}
  evaluate_every: 75
  checkpoint_every: 75
evaluation_games: 4096

# About a minute on two cores: a first look at both stages. The tests check that it learns.
game: mouse
model: {hidden_dim: 32, num_layers: 1, num_heads: 2, num_kv_heads: 1, ff_dim: 64}
supervised: {teacher: blind-planner, games: 4000, batch: 256, optimiser: muon, learning_rate: 0.008, evaluate_every: 100}
reinforcement:
  steps: 4
  lanes: 128
  turns: 16
  batch: 512
  learning_rate: 0.0003
  reward: {won: 1.0, life: 0.12, cheese_left: -0.01}
evaluation_games: 256

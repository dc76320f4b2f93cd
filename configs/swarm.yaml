# The shipped `swarm` model: it imitates evolved weights, and then learns to defeat two heroes as soon as it can.
game: swarm
model: {hidden_dim: 64, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 128}
opponents: [minimax, hive]
supervised:
  teacher: weighted
  teacher_weights: [1.45, 0.29, 1.16]
  games: 3000
  batch: 256
  optimiser: muon
  learning_rate: 0.003
  evaluate_every: 500
  checkpoint_every: 500
reinforcement:
  steps: 400
  lanes: 512
  turns: 32
  batch: 1024
  optimiser: muon
  learning_rate: 0.002
  entropy: 0.02
  discount: 0.995
  trace: 0.96
  reward: {score: 0.03, hp: -0.002, distance: -0.005}
  evaluate_every: 50
  checkpoint_every: 50
evaluation_games: 2048

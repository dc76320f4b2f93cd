# The shipped `hive` model: imitate minimax, then learn from wins and losses.
game: hive
model: {hidden_dim: 96, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 192}
supervised:
  teacher: minimax
  teacher_weights: [10, 2, 1, 5]
  games: 8000
  batch: 256
  optimiser: muon
  learning_rate: 0.003
  evaluate_every: 350
  checkpoint_every: 350
reinforcement:
  steps: 400
  lanes: 512
  turns: 32
  batch: 1024
  optimiser: muon
  learning_rate: 0.0015
  entropy: 0.03
  discount: 0.995
  trace: 0.9
  reward: {won: 1.0, hp: 0.002, to_go: -0.005}
  evaluate_every: 25
  checkpoint_every: 25

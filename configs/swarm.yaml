# The shipped `swarm` model: it learns to defeat two heroes as soon as it can. Sized for a GPU.
game: swarm
model: {hidden_dim: 96, num_layers: 2, num_heads: 4, num_kv_heads: 2, ff_dim: 192}
opponents: [minimax, hive]
reinforcement:
  steps: 250
  lanes: 8192
  turns: 32
  openings: 4
  batch: 8192
  optimiser: muon
  learning_rate: 0.002
  entropy: 0.02
  discount: 0.995
  trace: 0.96
  reward: {score: 0.03, hp: -0.002, distance: -0.005}
  evaluate_every: 50
  checkpoint_every: 50
evaluation_games: 8192

# The last stage of the shipped `mouse`. Give the run of `mouse-tuning` as --start.
# Rewards for lives, cheese and speed teach quickly, but cost wins. The small one for a life only marks a catch.
game: mouse
precision: bfloat16
reinforcement:
  steps: 150
  lanes: 1024
  turns: 16
  openings: 3
  batch: 4096
  optimiser: muon
  learning_rate: 0.0002
  schedule: linear
  value_weight: 8
  entropy: 0.001
  discount: 1.0
  trace: 0.95
  futures: 16
  reward: {won: 1.0, life: 0.01}
  evaluate_every: 30
  checkpoint_every: 30
evaluation_games: 16384

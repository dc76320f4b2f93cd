# The last stage of the shipped `mouse-any`, as `mouse-wins` is of `mouse`. Give the first stage's run as --start.
game: mouse
maze: random
precision: bfloat16
reinforcement:
  steps: 300
  value_warm_up: 12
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
  trace: 0.93
  futures: 16
  reward: {won: 1.0, life: 0.01}
  evaluate_every: 100
  checkpoint_every: 20
evaluation_games: 0

# The second stage of the shipped `mouse`, sized for a GPU. Give the first stage's run as --start.
game: mouse
reinforcement:
  steps: 300
  lanes: 8192
  turns: 16
  openings: 3
  batch: 16384
  optimiser: muon
  learning_rate: 0.0012
  value_weight: 4
  entropy: 0.004
  discount: 0.998
  trace: 0.94
  futures: 16
  reward: {won: 1.0, life: 0.1, cheese_left: -0.005, score: 0.00002}
  evaluate_every: 100
  checkpoint_every: 100
evaluation_games: 32768

# The second stage of the shipped `hive-robust`, with more swarms like the default. Give the first's run as --start.
game: hive
opponents:
  - 1, 0.45..0.65, 0.5..2.5
  - 1, 0.45..0.65, 0.5..2.5
  - 1, 0.45..0.65, 0.5..2.5
  - 1, 0.45..0.65, 0.5..2.5
  - 1, 0.4..1, 0..5
  - 1, 0.005..0.25, 0..5
  - 1, 0..0.4, 0..3
  - 1, -0.5..0, 0..5
reinforcement:
  steps: 175
  lanes: 512
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.0008
  entropy: 0.02
  discount: 0.99
  trace: 0.9
  reward: {won: 1.0, hp: 0.0005, to_go: -0.005}
  evaluate_every: 25
  checkpoint_every: 175
evaluation_games: 4096

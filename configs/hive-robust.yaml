# The first stage of the shipped `hive-robust`: `hive` goes on learning, against a new weighted swarm in every game.
game: hive
start: hive
opponents: # pursuit, separation and aggression. Little separation is the hardest, so it gets the most envs.
  - 1, 0.005..0.12, 0..5
  - 1, 0.005..0.12, 0..2
  - 1, 0.1..0.25, 0..5
  - 1, 0.1..0.45, 0..3
  - 1, 0, 0..5
  - 1, -0.3..0, 0..5
  - 0.1..5, -3..0, 0..5
  - 1, 0.4..0.7, 0.5..2.5
  - 0.1..5, 0.1..3, 0.1..5
  - -0.5..0.5, -1..1, 0..5
reinforcement:
  steps: 900
  lanes: 520
  turns: 32
  openings: 4
  batch: 1040
  optimiser: muon
  learning_rate: 0.0015
  entropy: 0.03
  discount: 0.997
  trace: 0.9
  reward: {won: 1.0, hp: 0.0005, to_go: -0.003}
  evaluate_every: 100
  checkpoint_every: 100
evaluation_games: 5120

# A stage of benchmarks/league.py, which gives each side its start and adds best responses to its opponents.
game: hive
rules: contest
start: contest-hero
model: {memory: 32}
opponents: ["1, 0..0.5, 0..3"]
reinforcement:
  steps: 300
  lanes: 512
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.0015
  entropy: 0.03
  anchor: null
  discount: 0.99 # The hero's features hold no clock, and without a discount it learns to wait until time runs out.
  reward: {won: 2.0, to_go: -0.01, hp: 0.002}
  checkpoint_every: 100
evaluation_games: 0
self_play:
  weight: 8
  start: contest-swarm
  other:
    opponents: [minimax]
    reinforcement: {discount: 1.0, trace: 0.96, reward: {score: 1.0, to_go: 0.01, hp: -0.002}}

# The last stage of benchmarks/league.py, for its --last. The hero, which improves more slowly, learns eight times as often.
game: hive
rules: contest
start: contest-hero
opponents: ["1, 0..0.5, 0..3"]
reinforcement:
  steps: 720
  lanes: 512
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.0015
  entropy: 0.05
  anchor: null
  discount: 0.98
  reward: {won: 2.0, to_go: -0.01}
  checkpoint_every: 240
evaluation_games: 0
self_play:
  weight: 8
  start: contest-swarm
  other:
    opponents: [minimax]
    reinforcement: {steps: 90, entropy: 0.03, learning_rate: 0.001, discount: 1.0, trace: 0.96, reward: {score: 1.0, to_go: 0.01, hp: -0.002}}

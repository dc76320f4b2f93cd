# The last stage of `contest-hero` and `contest-swarm`, in which both sides learn at one pace again.
# Give the two sides of a run of contest-memory.yaml as --start RUN/hive and --self-play.start RUN/swarm.
game: hive
rules: contest
start: contest-hero
opponents: ["1, 0..0.5, 0..3"]
reinforcement:
  steps: 100
  lanes: 256
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.0007
  entropy: 0.02
  anchor: 0.03
  discount: 1.0
  reward: {score: 1.0, to_go: -0.01, hp: 0.002}
evaluation_games: 1024
self_play:
  weight: 7
  start: contest-swarm
  other:
    opponents: [minimax]
    reinforcement: {trace: 0.96, reward: {score: 1.0, to_go: 0.01, hp: -0.002}}

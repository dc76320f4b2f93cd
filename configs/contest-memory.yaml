# The second stage of `contest-hero` and `contest-swarm`, in which the hero gets memory.
# Give the two sides of a run of contest.yaml as --start RUN/hive and --self-play.start RUN/swarm.
game: hive
rules: contest
start: contest-hero
model: {memory: 32}
opponents: ["1, 0..0.5, 0..3"]
reinforcement:
  steps: 600
  lanes: 256
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.0015
  entropy: 0.03
  anchor: 0.03
  discount: 1.0
  reward: {score: 1.0, to_go: -0.01, hp: 0.002}
  evaluate_every: 150
evaluation_games: 1024
self_play:
  weight: 7
  start: contest-swarm
  other:
    opponents: [minimax]
    # The swarm learns slowly here, so that the hero has time to learn to use its memory.
    reinforcement: {steps: 200, evaluate_every: 50, learning_rate: 0.0005, trace: 0.96, reward: {score: 1.0, to_go: 0.01, hp: -0.002}}

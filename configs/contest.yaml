# How `contest-hero` and `contest-swarm` begin. Each imitates a built-in player, and then they learn from each other.
game: hive
rules: contest
hp: 120 # as in this stage of the shipped pair; the contest itself has 160
model: {type: mlp, widths: [128, 64]}
opponents: ["1, 0..0.5, 0..3"] # weighted swarms, which get an eighth of the hero's games
supervised: {teacher: minimax, games: 15000, optimiser: muon, learning_rate: 0.005, evaluate_every: 5000, checkpoint_every: 5000}
reinforcement:
  steps: 2400
  lanes: 256
  turns: 32
  openings: 4
  batch: 1024
  optimiser: muon
  learning_rate: 0.002
  entropy: 0.05
  anchor: 0.03
  discount: 1.0
  reward: {score: 1.0, to_go: -0.01, hp: 0.002}
evaluation_games: 1024
self_play:
  weight: 7
  other:
    model: {hidden_dim: 48, num_layers: 1, num_heads: 2, num_kv_heads: 1, ff_dim: 96, conv_channels: [2]}
    opponents: [minimax] # which gets an eighth of the swarm's games
    supervised: {teacher: ambush, games: 15000, optimiser: muon, learning_rate: 0.005, evaluate_every: 5000, checkpoint_every: 5000}
    reinforcement: {trace: 0.96, reward: {score: 1.0, to_go: 0.01, hp: -0.002}}

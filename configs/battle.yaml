# The shipped `battle` model: the 64-32-3 network imitates the tactician, then learns to beat the opponent.
game: battle
model: {type: mlp}
supervised: {teacher: tactician, games: 20000, epochs: 2, batch: 256, learning_rate: 0.01, evaluate_every: 2000, checkpoint_every: 2000}
reinforcement:
  steps: 400
  lanes: 2048
  turns: 16
  batch: 4096
  learning_rate: 0.003
  entropy: 0.03
  discount: 1.0
  reward: {won: 1.0}
  evaluate_every: 100
  checkpoint_every: 100
evaluation_games: 8192

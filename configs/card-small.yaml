# The model card's recipe, unchanged, at our default size.
game: mouse
rules: original
supervised:
  teacher: running-max
  games: 10000
  winning_only: true
  epochs: 40
  batch: 4096
  accumulate: 8
  learning_rate: 3e-5
  schedule: cosine
  evaluate_every: 50
  checkpoint_every: 50

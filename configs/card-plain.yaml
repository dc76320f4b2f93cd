# The card's size, from new weights and with no designed features. It needs a GPU; card.yaml is the card's own recipe.
game: mouse
rules: original
model: {hidden_dim: 1024, num_layers: 16, num_heads: 16, num_kv_heads: 4, ff_dim: 4096, cursor: false}
supervised:
  teacher: blind-planner
  games: 250000
  batch: 2048
  optimiser: muon
  learning_rate: 0.001
  value_weight: 0.1
  evaluate_every: 100000
  checkpoint_every: 100000
evaluation_games: 1024

# The Pi architecture document's size, on the mouse game.
game: mouse
model: {hidden_dim: 256, num_layers: 4, num_heads: 8, num_kv_heads: 2, ff_dim: 1024, dropout: 0.1}
supervised: {teacher: blind-planner, games: 200000, batch: 1024, optimiser: muon, learning_rate: 0.002}

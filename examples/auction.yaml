# The battle schema of examples/auction.py, and how to learn from its log. The trainer and the service both read this file.
battle_schema:
  features:
    prize: [1, 6]
    lots_left: [1, 5]
    ai.coins: [0, 9]
    player.coins: [0, 9]
  actions: {PASS: 1, BID_1: 1, BID_2: 1, BID_3: 1, BID_4: 1}
training: {episodes_per_update: 1000, max_memory: 50000, batch_size: 256, learning_rate: 0.003, epochs: 10}

# One file for the battle AI's trainer, exporter and service: docs/battle.md says what each key does.
model: {type: mlp}
training: {batch_size: 32, learning_rate: 0.001, epochs: 10, episodes_per_update: 100, max_memory: 10000}
difficulty: {initial_level: 0.5, adaptation_rate: 0.1, min_level: 0.2, max_level: 0.95}
hardware: {max_cache_mb: 64, optimize_for_inference: true, use_fp16: false}

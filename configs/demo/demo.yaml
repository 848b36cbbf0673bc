# pathmlm train --config demo
# Weather forecasts from four facts, on the made-up data in data/. A few minutes on two CPU cores.
run_dir: runs/demo
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  train: pathmlm:weather_train.jsonl
  validation: pathmlm:weather_validation.jsonl
  global_batch_size: 16
  targets_per_source: 2
optimizer:
  learning_rate: 2e-4
trainer:
  precision: auto
  max_steps: 120

# pathmlm train --config demo-teacher
# The demo's baseline and teacher: t5-small writes forecasts from four facts, on the made-up data in data/.
stage: autoregressive
run_dir: runs/demo-teacher
model:
  name: google-t5/t5-small
  freeze_embeddings: true
data:
  train: pathmlm:weather_train.jsonl
  validation: pathmlm:weather_validation.jsonl
  global_batch_size: 16
  targets_per_source: 2
trainer:
  precision: auto
  max_steps: 60
  limit_val_batches: 2

# pathmlm train --config demo-student
# The demo's few-step model: an untouched distilroberta-base learns the texts of runs/demo-teacher.
stage: path
run_dir: runs/demo-student
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
  dropout: 0.0
data:
  train: pathmlm:weather_train.jsonl
  validation: pathmlm:weather_validation.jsonl
  global_batch_size: 16
  targets_per_source: 2
objective:
  min_rate: 0.25
path:
  steps: 2
  teacher:
    model: runs/demo-teacher
  order_head: false
  preference_weight: 0
optimizer:
  learning_rate: 2e-4
  head_learning_rate: 2e-3
trainer:
  precision: auto
  max_steps: 100
  limit_val_batches: 2

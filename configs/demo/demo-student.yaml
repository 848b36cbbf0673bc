# pathmlm train --config demo-student
# The demo's few-step model: an untouched distilroberta-base learns the texts of runs/demo-teacher.
stage: path
run_dir: runs/demo-student
model:
  freeze_embeddings: true
data:
  train: pathmlm:weather_train.jsonl
  validation: pathmlm:weather_validation.jsonl
  global_batch_size: 16
  targets_per_source: 2
path:
  steps: 2
  teacher:
    model: runs/demo-teacher
trainer:
  precision: auto
  max_steps: 100
  limit_val_batches: 2

# pathmlm train --config configs/demo-path.yaml
# The demo's second stage: path optimisation of runs/demo for three decoding steps.
stage: path
run_dir: runs/demo-path
model:
  name: runs/demo/model
  freeze_embeddings: true
data:
  train: pathmlm:weather_train.jsonl
  validation: pathmlm:weather_validation.jsonl
  global_batch_size: 16
  targets_per_source: 2
path:
  steps: 3
  teacher:
    sources: 160
    lengths: 1
optimizer:
  head_learning_rate: 3e-3
trainer:
  precision: auto
  max_steps: 30
  limit_val_batches: 2

# pathmlm train --config configs/e2e-control.yaml --data.train DATA/e2e_nlg/train.jsonl.gz
# The control for e2e-path.yaml: its time, the teacher's included, spent on plain training with its dropout and masking.
run_dir: runs/e2e-control
seed: 1  # not the first stage's order of rows again
model:
  name: runs/e2e/model
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 300
  global_batch_size: 32
  targets_per_source: 4
objective:
  min_rate: 0.3
  length_smoothing: 2.0
optimizer:
  learning_rate: 2e-4
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 680
  val_check_interval: 340
  limit_val_batches: 4

# pathmlm train --config e2e-student --data.train DATA/e2e_nlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/e2e-t5, for few steps. Sized for two CPU cores.
stage: path
run_dir: runs/e2e-student
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 300
  global_batch_size: 16
  targets_per_source: 2
objective:
  min_rate: 0.25
path:
  teacher:
    model: runs/e2e-t5/model
  order_head: false  # e2e-order.yaml trains it
  preference_weight: 0
optimizer:
  learning_rate: 2e-4
  head_learning_rate: 2e-3
  final_ratio: 0.0
checkpoint:
  every_steps: 100
evaluation:
  sources: 32
trainer:
  precision: auto
  max_steps: 600
  val_check_interval: 300
  limit_val_batches: 1

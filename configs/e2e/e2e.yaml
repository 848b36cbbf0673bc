# pathmlm train --config e2e --data.train DATA/e2e_nlg/train.jsonl.gz
# Restaurant descriptions from attribute lists (E2E; Novikova et al. 2017), sized for two CPU cores.
run_dir: runs/e2e
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
  dropout: null
data:
  holdout: 300
  global_batch_size: 32
  targets_per_source: 4
objective:
  length_smoothing: 2.0
optimizer:
  learning_rate: 3e-4
  head_learning_rate: 1e-3
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 500
  val_check_interval: 250
  limit_val_batches: 10

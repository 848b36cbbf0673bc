# pathmlm train --config configs/e2e-peer.yaml --data.train DATA/e2e_nlg/train.jsonl.gz
# The baseline: e2e-t5.yaml, for as long as that teacher and e2e-student.yaml take together.
stage: autoregressive
run_dir: runs/e2e-peer
model:
  name: google-t5/t5-small
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 300
  global_batch_size: 16
  targets_per_source: 4
optimizer:
  learning_rate: 1e-3
  final_ratio: 0.0
checkpoint:
  every_steps: 200
trainer:
  precision: auto
  max_steps: 1720
  val_check_interval: 430
  limit_val_batches: 10

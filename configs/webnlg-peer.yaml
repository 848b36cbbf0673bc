# pathmlm train --config configs/webnlg-peer.yaml --data.train DATA/webnlg/train.jsonl.gz
# The baseline: webnlg-t5.yaml, for as long as that teacher and webnlg-student.yaml take together.
stage: autoregressive
run_dir: runs/webnlg-peer
model:
  name: google-t5/t5-small
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 200
  global_batch_size: 16
  micro_batch_size: 4  # short and long examples apart, for less padding
  targets_per_source: 2
optimizer:
  learning_rate: 1e-3
  final_ratio: 0.0
checkpoint:
  every_steps: 200
trainer:
  precision: auto
  max_steps: 1090
  val_check_interval: 545
  limit_val_batches: 20

# pathmlm train --config configs/webnlg-references.yaml --data.train DATA/webnlg/train.jsonl.gz
# No teacher: distilroberta-base learns the references, with the heads of webnlg-student.yaml. Sized for two CPU cores.
run_dir: runs/webnlg-references
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 200
  global_batch_size: 16
  targets_per_source: 2
objective:
  min_rate: 0.1
  crf: true
  length_regression: true
optimizer:
  learning_rate: 2e-4
  head_learning_rate: 2e-3
  final_ratio: 0.0
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 1000
  val_check_interval: 500
  limit_val_batches: 1

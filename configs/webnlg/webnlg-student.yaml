# pathmlm train --config webnlg-student --data.train DATA/webnlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/webnlg-t5, for few steps. Sized for two CPU cores.
stage: path
run_dir: runs/webnlg-student
model:
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 16
  targets_per_source: 2
objective:
  min_rate: 0.1
path:
  teacher:
    model: runs/webnlg-t5/model
    sources: 3840
optimizer:
  final_ratio: 0.0
checkpoint:
  every_steps: 100
evaluation:
  sources: 32
trainer:
  precision: auto
  max_steps: 480
  val_check_interval: 240
  limit_val_batches: 1

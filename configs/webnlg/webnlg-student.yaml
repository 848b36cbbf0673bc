# pathmlm train --config webnlg-student --data.train DATA/webnlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/webnlg-t5, for one step. Sized for one CPU core.
stage: path
run_dir: runs/webnlg-student
model:
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 16
  micro_batch_size: 8  # short and long examples apart, for less padding
path:
  teacher:
    model: runs/webnlg-t5/model
    new_sources: 4000
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 100
trainer:
  precision: auto
  max_steps: 2000
  val_check_interval: 500
  limit_val_batches: 1

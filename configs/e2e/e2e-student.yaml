# pathmlm train --config e2e-student --data.train DATA/e2e_nlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/e2e-t5, for one step. Sized for one CPU core.
stage: path
run_dir: runs/e2e-student
model:
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
path:
  teacher:
    model: runs/e2e-t5/model
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 100
trainer:
  precision: auto
  max_steps: 600
  val_check_interval: 150
  limit_val_batches: 1

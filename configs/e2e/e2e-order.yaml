# pathmlm train --config e2e-order --data.train DATA/e2e_nlg/train.jsonl.gz
# The frozen runs/e2e-student learns which paths to prefer at four steps. Sized for two CPU cores.
stage: order
run_dir: runs/e2e-order
model:
  name: runs/e2e-student/model
data:
  holdout: 300
  global_batch_size: 16
order:
  sources: 400
trainer:
  precision: auto
  max_epochs: 4
  val_check_interval: 1.0
  limit_val_batches: 6

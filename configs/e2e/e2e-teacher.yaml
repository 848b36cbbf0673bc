# pathmlm train --config e2e-teacher --data.train DATA/e2e_nlg/train.jsonl.gz
# distilgpt2 on the rows of e2e.yaml: a baseline, and a teacher for path.teacher.model. Sized for two CPU cores.
stage: autoregressive
run_dir: runs/e2e-teacher
model:
  name: distilbert/distilgpt2
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
  micro_batch_size: 8  # short and long examples apart, for less padding
checkpoint:
  every_steps: 200
trainer:
  precision: auto
  max_steps: 1200
  val_check_interval: 400
  limit_val_batches: 20

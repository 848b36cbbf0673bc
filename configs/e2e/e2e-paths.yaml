# pathmlm train --config e2e-paths --data.train DATA/e2e_nlg/train.jsonl.gz
# runs/e2e-student learns which paths to prefer. Sized for one CPU core.
stage: preference
run_dir: runs/e2e-paths
model:
  name: runs/e2e-student/model
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
preference:
  reward: bleu
  judge: runs/e2e-t5/model
trainer:
  precision: auto
  max_steps: 100
  limit_val_batches: 4

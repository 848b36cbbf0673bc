# pathmlm train --config webnlg-paths --data.train DATA/webnlg/train.jsonl.gz
# runs/webnlg-student learns which paths to prefer. Sized for one CPU core.
stage: preference
run_dir: runs/webnlg-paths
model:
  name: runs/webnlg-student/model
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 16
preference:
  reward: bleu
  sources: 3200
  judge: runs/webnlg-t5/model
trainer:
  precision: auto
  max_steps: 200
  limit_val_batches: 4

# pathmlm train --config webnlg-paths --data.train DATA/webnlg/train.jsonl.gz
# runs/webnlg-student learns which paths to prefer.
stage: preference
run_dir: runs/webnlg-paths
model:
  name: runs/webnlg-student/model
  freeze_embeddings: true
data:
  holdout: 200
preference:
  steps: 1
  paths: 6
  new_sources: 3000
evaluation:
  sources: 200
trainer:
  max_steps: 300
  val_check_interval: 150

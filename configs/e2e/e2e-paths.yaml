# pathmlm train --config e2e-paths --data.train DATA/e2e_nlg/train.jsonl.gz
# runs/e2e-student learns which paths to prefer.
stage: preference
run_dir: runs/e2e-paths
model:
  name: runs/e2e-student/model
  freeze_embeddings: true
data:
  holdout: 300
preference:
  steps: 1
  paths: 6
  new_sources: 3000
evaluation:
  sources: 300
trainer:
  max_steps: 300
  val_check_interval: 150

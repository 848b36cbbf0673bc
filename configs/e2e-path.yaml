# pathmlm train --config configs/e2e-path.yaml --data.train DATA/e2e_nlg/train.jsonl.gz
# Path optimisation of runs/e2e for four decoding steps, sized for two CPU cores.
stage: path
run_dir: runs/e2e-path
model:
  name: runs/e2e/model
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
  targets_per_source: 2
path:
  teacher:
    sources: 768
optimizer:
  learning_rate: 1.5e-4
  head_learning_rate: 3e-3
trainer:
  precision: auto
  max_steps: 340
  limit_val_batches: 4

# pathmlm train --config configs/squad-qg-path.yaml --data.train DATA/squad_qg/train.jsonl.gz
# e2e-path.yaml, unchanged, on question generation from SQuAD (Rajpurkar et al. 2016).
stage: path
run_dir: runs/squad-qg-path
model:
  name: runs/squad-qg/model
  freeze_embeddings: true
  dropout: 0.0
data:
  holdout: 300
  global_batch_size: 16
  targets_per_source: 2
objective:
  min_rate: 0.3
  length_regression: false
  crf: false
path:
  pair_every: 16
  teacher:
    sources: 1024
optimizer:
  learning_rate: 2e-4
  head_learning_rate: 3e-3
checkpoint:
  every_steps: 100
  best: bleu
trainer:
  precision: auto
  max_steps: 600
  val_check_interval: 300
  limit_val_batches: 4

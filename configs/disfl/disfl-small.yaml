# pathmlm train --config disfl-small --data.train DATA/disfl_qa/train.jsonl
# disfl.yaml with distilroberta-base, which has half the layers: faster, and worse.
stage: path
run_dir: runs/disfl-small
model:
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
path:
  steps: 1
  teacher:
    sources: 0
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 100
trainer:
  precision: auto
  max_epochs: 4
  limit_val_batches: 1

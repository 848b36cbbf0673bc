# pathmlm train --config scitldr --data.train DATA/scitldr/train.jsonl
# A paper's abstract in one sentence (SciTLDR; Cachola et al. 2020), sized for one CPU core.
run_dir: runs/scitldr
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 8
  truncate: true
optimizer:
  final_ratio: 0.0
trainer:
  precision: auto
  max_steps: 100
  limit_val_batches: 2

# pathmlm train --config configs/wikitext-path.yaml --data.train DATA/wikitext2/train.jsonl.gz --data.validation DATA/wikitext2/validation.jsonl
# Path optimisation of runs/wikitext on the same text, sized for two CPU cores. Untuned.
stage: path
run_dir: runs/wikitext-path
seed: 1  # not the first stage's order of rows again
model:
  name: runs/wikitext/model
  freeze_embeddings: true
  dropout: 0.0
data:
  max_length: 64
  global_batch_size: 16
objective:
  name: prefix_suffix
path:
  reward: chrf  # a suffix is its own only reference, and few continuations share whole words with it
optimizer:
  learning_rate: 3e-5
  head_learning_rate: 3e-3
checkpoint:
  every_steps: 100
evaluation:
  sources: 0
trainer:
  precision: auto
  max_steps: 200
  limit_val_batches: 10

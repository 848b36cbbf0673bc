# pathmlm train --config configs/reasoning.yaml --config configs/reasoning-large.yaml --config ddp
# An overlay for GPUs: a large model, whole contexts, and about four passes over the questions.
run_dir: runs/reasoning-large
model:
  name: answerdotai/ModernBERT-large
  freeze_embeddings: false
  dropout: 0.1
data:
  holdout: 2000
  global_batch_size: 64
  max_length: 512
optimizer:
  learning_rate: 2e-5
checkpoint:
  every_steps: 500
  best: accuracy
  export: best
trainer:
  max_steps: 3000

# pathmlm train --config configs/instruct.yaml --config configs/launch/ddp.yaml --data.train CONVERSATIONS.jsonl
# Instruction tuning on rows of `messages`: each reply is a target, and the turns before it are its source. Untuned.
run_dir: runs/instruct
model:
  name: answerdotai/ModernBERT-base
data:
  holdout: 500
  max_length: 2048
  truncate: true
  global_batch_size: 128
  micro_batch_size: 8
objective:
  length_smoothing: 8.0
optimizer:
  learning_rate: 5e-5
trainer:
  precision: auto
  max_epochs: 3

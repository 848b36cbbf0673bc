# pathmlm train --config gebert-124m --config zero2 --data.train 'SHARDS/*.jsonl.gz'
# A generative masked LM from random weights, in the shape and with the schedule of GeBERT's base model. Untuned.
run_dir: runs/gebert-124m
model:
  name: answerdotai/ModernBERT-base
  from_scratch:
    num_hidden_layers: 12
    intermediate_size: 2048
    global_attn_every_n_layers: 1
    max_position_embeddings: 2048
  dropout: null
data:
  streaming: true
  global_batch_size: 1024
  micro_batch_size: 8
objective:
  name: prefix_suffix
optimizer:
  learning_rate: 6e-4
  warmup_ratio: 0.01
trainer:
  precision: auto
  max_steps: 150000
  val_check_interval: 1000

# pathmlm train --config gebert-352m --config zero2 --data.train 'SHARDS/*.jsonl.gz'
# A generative masked LM from random weights, like gebert-124m.yaml at 24 layers of width 1024. Untuned.
run_dir: runs/gebert-352m
model:
  name: answerdotai/ModernBERT-base
  from_scratch:
    num_hidden_layers: 24
    hidden_size: 1024
    num_attention_heads: 16
    intermediate_size: 2688
    global_attn_every_n_layers: 1
    max_position_embeddings: 2048
  dropout: null
data:
  streaming: true
  global_batch_size: 1024
  micro_batch_size: 4
objective:
  name: prefix_suffix
optimizer:
  learning_rate: 3e-4
  warmup_ratio: 0.01
trainer:
  precision: auto
  max_steps: 150000
  val_check_interval: 1000

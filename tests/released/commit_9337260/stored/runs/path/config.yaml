stage: path
run_dir: runs/path
seed: 0
format_version: 1
model:
  name: pairs
  attention: auto
  freeze_embeddings: false
  activation_checkpointing: false
  compile: false
data:
  train: train.jsonl
  holdout: 0
  columns:
    source: source
    target: target
    references: references
    text: text
    messages: messages
  global_batch_size: 8
  micro_batch_size: 4
  targets_per_source: 1
  truncate: false
  pack: true
  cache_dir: cache
  streaming: false
  shuffle_window: 10000
objective:
  name: uniform
  min_rate: 0.0
  weighting: mean
  planner_weight: 0.0
  length_weight: 0.1
  length_smoothing: 1.0
optimizer:
  learning_rate: 0.001
  head_learning_rate: 0.001
  weight_decay: 0.01
  warmup_ratio: 0.06
  final_ratio: 0.05
path:
  steps: 4
  teacher:
    sources: 12
    steps: 8
    paths: 1
    lengths: 3
    order: spaced
    choice: reward
    cache_dir: cache
  reward: chrf
  pairs: search
  pair_every: 2
  noise: 0.3
  order_head: true
  spacing:
  - 2.0
  - 1.0
  order_target: references
  order_weight: 1.0
  preference_weight: 0.5
  likelihood: path
  beta: 0.1
  penalty: 10.0
checkpoint:
  every_steps: 3
  keep: 2
  best: masked_loss
evaluation:
  tasks: []
  scorer: span
dry_run: false
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  max_steps: 6
  val_check_interval: 500
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  gradient_clip_val: 1.0
  inference_mode: true
  detect_anomaly: false
  sync_batchnorm: false
  enable_autolog_hparams: true
  precision: 32-true

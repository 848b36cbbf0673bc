stage: order
run_dir: runs/order
seed: 0
format_version: 1
model:
  name: student
  attention: auto
  freeze_embeddings: false
  activation_checkpointing: false
  compile: false
data:
  train: train.jsonl
  validation: validation.jsonl
  holdout: 0
  columns:
    source: source
    target: target
    references: references
    text: text
    messages: messages
  questions:
    question: question
    story: story
    context: context
    choices: choices
    answer: answer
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
  label_smoothing: 0.0
  length_weight: 0.1
  length_smoothing: 1.0
optimizer:
  learning_rate: 0.0001
  head_learning_rate: 0.001
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.98
  epsilon: 1.0e-06
  schedule: linear
  warmup_ratio: 0.06
  decay_ratio: 0.2
  final_ratio: 0.05
path:
  steps: 4
  teacher:
    steps: 8
    paths: 1
    beams: 1
    lengths: 3
    order: spaced
    choice: reward
    cache_dir: runs/teacher-cache
  reward: bleu
  pairs: search
  pair_every: 8
  noise: 0.3
  order_head: true
  spacing:
  - 2.0
  - 1.0
  order_target: references
  order_weight: 1.0
  preference_weight: 0.5
  likelihood: order
  beta: 0.1
  penalty: 10.0
order:
  steps: 4
  sources: 16
  group_size: 4
  noise: 0.5
  spacing:
  - 2.0
  - 1.0
  reward: bleu
  preference_weight: 1.0
  support_weight: 1.0
  cache_dir: cache
checkpoint:
  every_steps: 3
  background: true
  keep: 2
  best: masked_loss
  mode: auto
  keep_best: 1
  export: last
evaluation:
  tasks: []
  metrics: []
dry_run: false
trainer:
  accelerator: cpu
  devices: auto
  num_nodes: 1
  inference_mode: true
  detect_anomaly: false
  enable_autolog_hparams: true
  strategy: auto
  timeout_minutes: 30.0
  max_steps: 6
  val_check_interval: 500
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0

# pathmlm train --config configs/xsum-path.yaml --config configs/launch/ddp.yaml
# Path optimisation of runs/xsum for four decoding steps, sized for GPUs. A starting point: untuned.
stage: path
run_dir: runs/xsum-path
model:
  name: runs/xsum/model
  dropout: 0.0
data:
  train: EdinburghNLP/xsum
  validation: EdinburghNLP/xsum@validation
  columns:
    source: document
    target: summary
  truncate: true
  global_batch_size: 256
objective:
  min_rate: 0.3
path:
  reward: rouge
  pair_every: 16
optimizer:
  head_learning_rate: 3e-3
checkpoint:
  every_steps: 1000
  best: rougeL
evaluation:
  sources: 512
trainer:
  precision: auto
  max_steps: 5000
  val_check_interval: 1000

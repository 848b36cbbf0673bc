# pathmlm train --config xsum --config ddp
# One-sentence news summaries (XSum; Narayan et al. 2018), sized for GPUs. A starting point: untuned.
run_dir: runs/xsum
model:
  name: FacebookAI/roberta-base
  dropout: null
data:
  train: EdinburghNLP/xsum
  validation: EdinburghNLP/xsum@validation
  columns:
    source: document
    target: summary
  truncate: true
  global_batch_size: 256
checkpoint:
  every_steps: 1000
trainer:
  precision: auto
  max_steps: 40000
  val_check_interval: 1000

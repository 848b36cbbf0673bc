# pathmlm train --config reasoning-large
# Answering multiple-choice questions in one pass, sized for one CPU core. DATA is the folder of docs/results.md.
# First run: python data/make_stories.py DATA
run_dir: runs/reasoning-large
model:
  name: answerdotai/ModernBERT-large
  freeze_layers: 12
data:
  train:
    - DATA/questions/commonsense_qa.jsonl.gz
    - DATA/questions/qasc.jsonl.gz
    - DATA/questions/dream.jsonl.gz
    - DATA/questions/creak.jsonl.gz
    - DATA/questions/commonsense_qa2.jsonl.gz
    - DATA/questions/strategy_qa.jsonl.gz
    - DATA/questions/comve.jsonl.gz
    - runs/stories/causes.jsonl
    - runs/stories/pronouns.jsonl
  weights: [6, 4, 2.5, 2, 0.5, 0.5, 4, 3, 3.5]
  holdout: 500
  global_batch_size: 16
  max_length: 256
  truncate: true
optimizer:
  learning_rate: 4e-5
  final_ratio: 0.0
checkpoint:
  every_steps: 160
trainer:
  precision: auto
  max_steps: 640
  val_check_interval: 160

# pathmlm train --config reasoning
# Answering multiple-choice questions in one pass, sized for two CPU cores. DATA is the folder of docs/results.md.
run_dir: runs/reasoning
model:
  name: answerdotai/ModernBERT-base
  freeze_embeddings: true
data:
  train:
    - DATA/questions/commonsense_qa.jsonl.gz
    - DATA/questions/qasc.jsonl.gz
    - DATA/questions/dream.jsonl.gz
    - DATA/questions/creak.jsonl.gz
    - DATA/questions/commonsense_qa2.jsonl.gz
    - DATA/questions/strategy_qa.jsonl.gz
  weights: [8, 6, 2, 3, 0.5, 0.5]
  holdout: 500
  global_batch_size: 32
  max_length: 256
  truncate: true
optimizer:
  learning_rate: 5e-5
  final_ratio: 0.0
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 800
  val_check_interval: 200

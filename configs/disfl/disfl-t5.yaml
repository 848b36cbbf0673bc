# pathmlm train --config disfl-t5 --data.train DATA/disfl_qa/train.jsonl
# The question that was meant, from a spoken one (Disfl-QA; Gupta et al. 2021). t5-small is the baseline.
stage: autoregressive
run_dir: runs/disfl-t5
model:
  name: google-t5/t5-small
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 300
  global_batch_size: 64
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 300
trainer:
  max_steps: 600
  val_check_interval: 150

# pathmlm train --config disfl-t5 --data.train DATA/disfl_qa/train.jsonl
# The question that was meant, from a spoken one (Disfl-QA; Gupta et al. 2021). t5-small is the baseline.
stage: autoregressive
run_dir: runs/disfl-t5
model:
  name: google-t5/t5-small
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
optimizer:
  final_ratio: 0.0
trainer:
  precision: auto
  max_epochs: 2
  val_check_interval: 0.5

# pathmlm train --config disfl --data.train DATA/disfl_qa/train.jsonl
# distilroberta-base on the rows of disfl-t5.yaml. An edit has one right answer, so there is no teacher.
run_dir: runs/disfl
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 16
objective:
  min_rate: 0.25
  length_regression: true
  recurrent: true
optimizer:
  learning_rate: 2e-4
  final_ratio: 0.0
evaluation:
  sources: 100
  steps: 2
trainer:
  precision: auto
  max_epochs: 2
  val_check_interval: 0.5
  limit_val_batches: 1

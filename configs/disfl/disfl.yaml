# pathmlm train --config disfl --data.train DATA/disfl_qa/train.jsonl
# distilroberta-base on the rows of disfl-t5.yaml. An edit has one right answer, so there is no teacher.
run_dir: runs/disfl
model:
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 300
  global_batch_size: 64
objective:
  min_rate: 0.25
  length_regression: true
  recurrent: true
optimizer:
  learning_rate: 2e-4
  final_ratio: 0.0
evaluation:
  sources: 300
  steps: 2
trainer:
  max_steps: 1200
  val_check_interval: 300

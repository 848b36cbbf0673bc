# pathmlm train --config disfl --data.train DATA/disfl_qa/train.jsonl
# roberta-base on the rows of disfl-t5.yaml. An edit has one right answer, so there is no teacher.
stage: path
run_dir: runs/disfl
model:
  name: FacebookAI/roberta-base
  freeze_embeddings: true
  target_layers: 4
data:
  holdout: 300
  global_batch_size: 16
path:
  teacher:
    sources: 0
optimizer:
  learning_rate: 1.0e-4
  final_ratio: 0.0
evaluation:
  sources: 100
trainer:
  precision: auto
  max_epochs: 4
  limit_val_batches: 1

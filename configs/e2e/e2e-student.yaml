# pathmlm train --config e2e-student --data.train DATA/e2e_nlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/e2e-t5, for few steps. Sized for one GPU.
stage: path
run_dir: runs/e2e-student
model:
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 300
  global_batch_size: 128
path:
  teacher:
    model: runs/e2e-t5/model
    new_sources: 5000
optimizer:
  learning_rate: 3e-4
  final_ratio: 0.0
evaluation:
  sources: 300
trainer:
  max_steps: 2000

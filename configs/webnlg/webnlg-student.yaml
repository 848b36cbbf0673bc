# pathmlm train --config webnlg-student --data.train DATA/webnlg/train.jsonl.gz
# An untouched distilroberta-base learns the texts of runs/webnlg-t5, for few steps. Sized for one GPU.
stage: path
run_dir: runs/webnlg-student
model:
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 200
  global_batch_size: 128
path:
  teacher:
    model: runs/webnlg-t5/model
    new_sources: 20000
optimizer:
  learning_rate: 3e-4
  final_ratio: 0.0
evaluation:
  sources: 200
trainer:
  max_steps: 3000

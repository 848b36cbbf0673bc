# pathmlm train --config e2e-t5 --data.train DATA/e2e_nlg/train.jsonl.gz
# t5-small on the rows of e2e.yaml: the baseline, and the teacher of e2e-student.yaml. Sized for one GPU.
stage: autoregressive
run_dir: runs/e2e-t5
model:
  name: google-t5/t5-small
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 300
  global_batch_size: 128
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 300
trainer:
  max_steps: 2000

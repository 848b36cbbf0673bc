# pathmlm train --config webnlg-t5 --data.train DATA/webnlg/train.jsonl.gz
# Texts from RDF triples (WebNLG; Gardent et al. 2017). t5-small is the baseline, and the teacher of
# webnlg-student.yaml. Sized for one GPU.
stage: autoregressive
run_dir: runs/webnlg-t5
model:
  name: google-t5/t5-small
  freeze_embeddings: true
  dropout: 0.1
data:
  holdout: 200
  global_batch_size: 128
optimizer:
  final_ratio: 0.0
evaluation:
  sources: 200
trainer:
  max_steps: 2000

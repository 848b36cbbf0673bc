# pathmlm train --config webnlg-t5 --data.train DATA/webnlg/train.jsonl.gz
# Texts from RDF triples (WebNLG; Gardent et al. 2017). t5-small is the baseline, and the teacher of
# webnlg-student.yaml. Sized for one CPU core.
stage: autoregressive
run_dir: runs/webnlg-t5
model:
  name: google-t5/t5-small
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 16
  micro_batch_size: 4  # short and long examples apart, for less padding
  targets_per_source: 2
optimizer:
  final_ratio: 0.0
checkpoint:
  every_steps: 200
trainer:
  precision: auto
  max_steps: 3600
  val_check_interval: 600
  limit_val_batches: 20

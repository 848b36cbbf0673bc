# pathmlm train --config configs/multi30k-teacher.yaml --config ddp --data.train DATA/multi30k/train.jsonl.gz
# German to English (Multi30K; Elliott et al. 2016), for GPUs: the baseline, and the teacher of multi30k.yaml.
stage: autoregressive
run_dir: runs/multi30k-teacher
model:
  name: google/flan-t5-base
data:
  holdout: 500
  global_batch_size: 128
objective:
  label_smoothing: 0.1
optimizer:
  learning_rate: 5e-4
checkpoint:
  best: bleu
  export: best
evaluation:
  sources: 500
trainer:
  max_epochs: 20
  val_check_interval: 1.0

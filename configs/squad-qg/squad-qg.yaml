# pathmlm train --config squad-qg --data.train DATA/squad_qg/train.jsonl.gz
# Question generation from SQuAD (Rajpurkar et al. 2016), sized for two CPU cores. Untuned.
run_dir: runs/squad-qg
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  holdout: 300
  global_batch_size: 32
  targets_per_source: 4
objective:
  length_smoothing: 2.0
optimizer:
  learning_rate: 3e-4
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 500
  val_check_interval: 250
  limit_val_batches: 10

# pathmlm train --config squad-qg --data.train DATA/squad_qg/train.jsonl.gz
# Question generation from SQuAD (Rajpurkar et al. 2016), sized for one CPU core.
run_dir: runs/squad-qg
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  holdout: 200
  global_batch_size: 16
optimizer:
  final_ratio: 0.0
trainer:
  precision: auto
  max_steps: 300
  limit_val_batches: 2

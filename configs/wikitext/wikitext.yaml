# pathmlm train --config wikitext --data.train DATA/wikitext2/train.jsonl.gz --data.validation DATA/wikitext2/validation.jsonl
# Continuing plain text (WikiText-2; Merity et al. 2016), sized for two CPU cores. Untuned.
run_dir: runs/wikitext
model:
  name: distilbert/distilroberta-base
  freeze_embeddings: true
data:
  max_length: 64
  global_batch_size: 24
objective:
  name: prefix_suffix
checkpoint:
  every_steps: 100
trainer:
  precision: auto
  max_steps: 600
  val_check_interval: 200
  limit_val_batches: 10

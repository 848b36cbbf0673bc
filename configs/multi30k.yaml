# pathmlm train --config configs/multi30k.yaml --config ddp --data.train DATA/multi30k/train.jsonl.gz
# A multilingual masked LM learns the translations of runs/multi30k-teacher, for four steps. For GPUs.
stage: path
run_dir: runs/multi30k
model:
  name: FacebookAI/xlm-roberta-base
  freeze_embeddings: true  # 192 of its 278 million weights
data:
  holdout: 500
  global_batch_size: 256
  targets_per_source: 2
objective:
  min_rate: 0.1
path:
  teacher:
    model: runs/multi30k-teacher
    beams: 4
  order_head: false
  preference_weight: 0
optimizer:
  learning_rate: 1e-4
checkpoint:
  best: bleu
  keep_best: 5
  export: average
evaluation:
  sources: 500
trainer:
  max_epochs: 40
  val_check_interval: 1.0

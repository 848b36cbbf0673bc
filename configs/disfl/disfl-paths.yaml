# pathmlm train --config disfl-paths --data.train DATA/disfl_qa/train.jsonl
# A value head for runs/disfl, which stays as it is. Sized for one CPU core.
stage: preference
run_dir: runs/disfl-paths
model:
  name: runs/disfl/model
data:
  holdout: 300
  global_batch_size: 16
preference:
  reward: bleu
trainer:
  precision: auto
  max_steps: 100

# pathmlm train --config disfl --config disfl-small --data.train DATA/disfl_qa/train.jsonl
# An overlay for disfl.yaml. distilroberta-base has half the layers: it is faster, and worse.
run_dir: runs/disfl-small
model:
  name: distilbert/distilroberta-base
  target_layers: 3
optimizer:
  learning_rate: 2.0e-4

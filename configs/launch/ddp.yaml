# pathmlm train --config RECIPE --config ddp
# Data parallel on all of this machine's GPUs. The global batch size, and so the data of each step, stays the recipe's.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp

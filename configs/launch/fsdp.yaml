# pathmlm train --config RECIPE --config fsdp
# FSDP2 on all of this machine's GPUs: weights, gradients and optimiser state are shared out.
trainer:
  accelerator: gpu
  devices: -1
  strategy: fsdp

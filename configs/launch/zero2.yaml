# pathmlm train --config RECIPE --config zero2
# ZeRO-2 on all of this machine's GPUs: optimiser state and gradients are shared out.
trainer:
  accelerator: gpu
  devices: -1
  strategy: deepspeed_stage_2

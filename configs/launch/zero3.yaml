# pathmlm train --config RECIPE --config zero3
# ZeRO-3 on all of this machine's GPUs: the weights are shared out too.
trainer:
  accelerator: gpu
  devices: -1
  strategy: deepspeed_stage_3

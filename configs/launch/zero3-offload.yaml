# pathmlm train --config RECIPE --config zero3-offload
# ZeRO-3 with weights and optimiser state in host memory: the least GPU memory, and the slowest.
trainer:
  accelerator: gpu
  devices: -1
  strategy: deepspeed_stage_3_offload

# pathmlm train --config RECIPE --config configs/launch/zero3-offload.yaml
# ZeRO-3 with weights and optimiser state in host memory: the least GPU memory, and the slowest.
trainer:
  accelerator: gpu
  devices: -1
  strategy: deepspeed_stage_3_offload

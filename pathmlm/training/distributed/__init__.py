"""DDP, FSDP and ZeRO."""

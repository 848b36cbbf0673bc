#!/usr/bin/env bash
# sbatch configs/launch/train.sbatch --config RECIPE --config zero2
# One task for each GPU. Five minutes before the time limit the run saves, and the job goes back into the queue.
#SBATCH --job-name=pathmlm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

# A run that a signal has stopped and saved creates this file. srun's status may be that of a rank that it has killed.
export PATHMLM_STOP_FILE="$PWD/.pathmlm-$SLURM_JOB_ID.stopped"
rm -f "$PATHMLM_STOP_FILE"

trap : TERM # on pre-emption this script is signalled too, and must wait for the ranks to save
srun --kill-on-bad-exit=1 pathmlm train "$@" --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
status=$?
if [ -e "$PATHMLM_STOP_FILE" ]; then
    rm "$PATHMLM_STOP_FILE"
    status=75
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

# pathmlm train --config e2e-t5 --config e2e-peer --data.train DATA/e2e_nlg/train.jsonl.gz
# An overlay for the baseline: the teacher's recipe, for as long as it and e2e-student.yaml take together.
run_dir: runs/e2e-peer
trainer:
  max_steps: 1720
  val_check_interval: 430

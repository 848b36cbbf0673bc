# pathmlm train --config webnlg-t5 --config webnlg-peer --data.train DATA/webnlg/train.jsonl.gz
# An overlay for the baseline: the teacher's recipe, for as long as it and webnlg-student.yaml take together.
run_dir: runs/webnlg-peer
trainer:
  max_steps: 1090
  val_check_interval: 545

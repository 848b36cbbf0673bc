# pathmlm train --config RECIPE --config xiao-path --model.name FINE_TUNED_RUN --run_dir NEW_RUN
# An overlay: path optimisation as Xiao et al. published it, with no teacher and no heads but the length's.
stage: path
objective:
  min_rate: 0.0
  crf: false
  length_regression: false
path:
  pairs: random
  pair_every: 1
  teacher:
    sources: 0

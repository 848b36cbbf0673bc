#!/usr/bin/env bash
# Untouched roberta-base on the first 300 ARC-Easy test questions.
#   benchmarks/arc_easy.sh DATA [--scorer NAME]
set -euo pipefail
pathmlm eval FacebookAI/roberta-base --tasks arc_easy --data_dir "$1" --limit 300 "${@:2}"

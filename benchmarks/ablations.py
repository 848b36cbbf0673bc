"""Each ingredient of the path stage, left out or added: trains short runs of configs/e2e-path.yaml and decodes them.

python benchmarks/ablations.py --data_dir DATA [--steps 40]
"""

import subprocess
import sys
from pathlib import Path

from outputs import Bench, arguments
from tables import header, row

NO_TEACHER, NO_HEAD = "--path.teacher.sources 0", "--path.order_head false"
NO_PREFERENCES = "--path.preference_weight 0"
VARIANTS = {
    "the recipe": "",
    "distillation alone": f"{NO_HEAD} {NO_PREFERENCES}",
    "without distillation": NO_TEACHER,
    "as published": f"{NO_TEACHER} {NO_HEAD} --path.likelihood masked --path.pairs random --path.pair_every 4",
    "plain training": f"{NO_TEACHER} {NO_HEAD} {NO_PREFERENCES}",
    "without preferences": NO_PREFERENCES,
    "with the path-conditioned likelihood": "--path.likelihood path",
    "with planner-aware weights": "--objective.planner_weight 1",
}


def trained(name: str, data: Path, steps: int) -> Path:
    """A run that has finished is not trained again, and one that broke off resumes."""
    folder = Path(f"runs/e2e-ablations-{steps}") / name.replace(" ", "-")
    if not (folder / "model").exists():
        command = [sys.executable, "-m", "pathmlm", "train", "--config", "configs/e2e-path.yaml"]
        command += ["--data.train", str(data / "e2e_nlg/train.jsonl.gz"), "--run_dir", str(folder)]
        command += ["--trainer.max_steps", str(steps), "--trainer.limit_val_batches", "0"]
        subprocess.run([*command, *VARIANTS[name].split()], check=True, stdout=sys.stderr)
    return folder / "model"


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=40, help="Training steps of each run. The recipe has 600.")
    options = parser.parse_args()
    bench, found = Bench(options.data_dir / "e2e_nlg/validation.jsonl", options.precision), {}
    header("Training", "Order", "BLEU", "Against the recipe", "Against plain training")
    for name, changes in VARIANTS.items():
        order = {"order": "spaced"} if NO_HEAD in changes else {}
        found[name] = order, bench.decode(trained(name, options.data_dir, options.steps), steps=4, **order).bleu
    for name, (order, bleu) in found.items():
        gains = (
            "" if other == name else f"{bleu - found[other][1]:+.1f}" for other in ("the recipe", "plain training")
        )
        row(name, f"`{order.get('order', 'learned')}`", f"{bleu:.1f}", *gains)

"""Writes the files beside it, with the code of commit 16a26fd:

git worktree add ../released 16a26fd && cd ../released && python PATH_TO_THIS_FILE

`stored/` holds what that release stored, and `results.json` what it computed from that.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = ["Oslo, Monday, rain, 12", "Paris", "Rome, Sunday, sun, 30 degrees in Rome on Sunday"]
CHAT = [
    {"role": "system", "content": "Weather"},
    {"role": "user", "content": "Paris"},
    {"role": "assistant", "content": "Expect sun."},
    {"role": "user", "content": SOURCES[0]},
]
GENERATE = {
    "four_heads": [
        {},
        *({"steps": steps, "crf": crf} for steps in (1, 2, 4) for crf in (True, False)),
        *({"steps": 4, "order": order, "paths": paths} for order in ("learned", "confidence") for paths in (1, 3)),
        {"steps": 3, "paths": 3, "proposals": "windows"},
        {"steps": 3, "lengths": 3, "paths": 2},
        {"steps": 3, "length": 7},
        {"steps": 3, "samples": 3, "top_k": 5, "choice": "consensus"},
        {"steps": 4, "temperature": 0.8, "top_p": 0.9, "seed": 3},
        {"steps": 2, "lengths": 4, "judge": "t5"},
    ],
    "student": [{"steps": 4}, {"steps": 2, "lengths": 3}],
    "pairs": [{"steps": 4}, {"steps": 2, "lengths": 3}],
    "t5": [{}, {"beams": 3}, {"top_k": 4, "seed": 1}],
}
FILL = [{"steps": 3, "paths": 2}, {"steps": 2, "crf": False}]
GAPS = "Expect [MASK] [MASK] Oslo [MASK]{1,3}, at [MASK]."
SCORE = [{}, *({"scorer": name} for name in ("left_to_right", "path")), {"scorer": "path", "orders": 3}]
OPTIONS = [" Expect rain in Oslo on Monday.", " It will be sunny.", " Expect sun in Rome on Friday."]
QUESTION = "Weather in Oslo?", ["sun", "rain", "wind"], SOURCES[0]

COMMON = (
    "--data.train train.jsonl --data.global_batch_size 8 --data.cache_dir cache --trainer.accelerator cpu "
    "--data.validation validation.jsonl"
)
QUESTIONS = "--data.train questions.jsonl --data.validation questions.jsonl"
PATH = "--stage path --path.teacher.cache_dir cache"
DISTILLED = f"{PATH} --path.teacher.model t5 --path.order_head false --path.preference_weight 0"
PUBLISHED = (
    f"{PATH} --path.teacher.sources 0 --path.order_head false --path.likelihood masked --path.pairs random "
    "--objective.crf false --objective.length_regression false"
)
ORDER = "--stage order --order.cache_dir cache"
SHORT = "--trainer.max_steps 6 --checkpoint.every_steps 3 --data.micro_batch_size 4"


def command(name, start, flags):
    return f"train --run_dir runs/{name} --model.name {start} {COMMON} {flags}".split()


RUNS = {
    name: command(name, start, f"{SHORT} {flags}")
    for name, start, flags in (
        ("finetune", "untouched", ""),
        ("streamed", "untouched", "--data.streaming true --data.shuffle_window 16"),
        ("questions", "untouched", QUESTIONS),
        ("autoregressive", "t5", "--stage autoregressive"),
        ("distilled", "untouched", DISTILLED),
        ("published", "pairs", PUBLISHED),
        ("path", "pairs", PATH),
        ("order", "student", f"{ORDER} --order.sources 16"),
    )
}
"""The command of each run that is stored after three of its six steps. Dropout, masking rates and learning rates are
left to the release's defaults."""


def results(load):
    """What a release computes from the models in the working folder."""
    models = {name: load(name, device="cpu") for name in (*GENERATE, "chat", "questions")}
    ours = models["four_heads"]
    found = {f"{name} {own}": models[name].generate(SOURCES, **own) for name in GENERATE for own in GENERATE[name]}
    found |= {f"fill {own}": ours.fill(GAPS, source=SOURCES[0], **own) for own in FILL}
    found["chat"] = models["chat"].generate([CHAT, SOURCES[0]], steps=4)
    generated = {case: [[one.text, one.passes, one.path, one.score] for one in own] for case, own in found.items()}
    scores = {f"score {own}": ours.score(SOURCES[0], OPTIONS, **own) for own in SCORE}
    scores |= {f"choose {name}": models[name].choose(*QUESTION) for name in ("questions", "four_heads")}
    scores["chat"] = models["chat"].score(CHAT, OPTIONS)
    return {"generated": generated, "scores": scores}


def write_inputs():
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    from tests.tiny import ROWS, save_tiny, tokenizer_for, write_rows

    for name, spread in (("untouched", 0.05), ("wide", 0.3)):  # a wide spread sets the options' scores apart
        save_tiny(name, "bert", spread=spread, num_hidden_layers=1, hidden_size=16, intermediate_size=32)
    tokenizer = tokenizer_for(True)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    special = {"pad_token_id": 1, "decoder_start_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    for part in (T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer), **sizes, **special)), tokenizer):
        part.save_pretrained("untouched_t5")

    rows = ROWS[:40]
    write_rows(Path("train.jsonl"), rows)
    write_rows(Path("validation.jsonl"), ROWS[60:62])
    turns = [[("user", row["source"]), ("assistant", text)] for row in rows for text in row["references"]]
    chats = [[{"role": role, "content": text} for role, text in own] for own in turns]
    write_rows(Path("chat.jsonl"), [{"messages": CHAT[: 3 * (i % 2)] + own} for i, own in enumerate(chats)])
    facts = [row["source"].split(", ") for row in rows[:24]]
    kinds = sorted({own[2] for own in facts})
    asked = [{"question": f"Weather in {own[0]}?", "context": ", ".join(own), "choices": kinds} for own in facts]
    answered = [one | {"answer": kinds.index(own[2])} for one, own in zip(asked, facts, strict=True)]
    write_rows(Path("questions.jsonl"), answered)


def record():
    import torch
    from safetensors.torch import load_file

    import pathmlm
    from pathmlm.cli import main

    torch.set_num_threads(1)
    os.chdir(tempfile.mkdtemp())
    write_inputs()
    for name, start, steps, rate, flags in (
        ("pairs", "untouched", 800, 0.01, ""),
        ("t5", "untouched_t5", 500, 0.01, "--stage autoregressive"),
        ("student", "pairs", 60, 0.01, DISTILLED),
        ("four_heads", "student", 20, 0.0001, ORDER),
        ("chat", "pairs", 300, 0.01, "--data.train chat.jsonl --data.validation chat.jsonl"),
        ("questions", "wide", 3, 0.001, QUESTIONS),
    ):
        fast = f"--optimizer.learning_rate {rate} --optimizer.head_learning_rate 0.005"
        main(command(name, start, f"--trainer.max_steps {steps} {fast} {flags}"))
        shutil.copytree(f"runs/{name}/model", name)
    shutil.rmtree("runs")
    found = results(pathmlm.load)

    for name, words in RUNS.items():
        main(words)
        run = Path("runs", name)
        metrics = (run / "metrics.csv").read_text()
        weights = {key: value for file in run.glob("model/*.safetensors") for key, value in load_file(file).items()}
        found[name] = {
            "metrics": metrics,
            "weights": {k: v.flatten()[-3:].tolist() for k, v in sorted(weights.items())},
        }
        # Back to what a kill after the third step leaves.
        head, *lines = metrics.splitlines(keepends=True)
        at = head.strip().split(",").index("step")
        (run / "metrics.csv").write_text("".join([head, *(line for line in lines if int(line.split(",")[at]) <= 3)]))
        for file in [file for file in run.rglob("*") if file.is_file() or file.is_symlink()]:
            if file.name not in ("config.yaml", "metrics.csv", "step-00000003.ckpt"):
                file.unlink()
        for folder in [folder for folder in run.iterdir() if folder.is_dir() and folder.name != "checkpoints"]:
            shutil.rmtree(folder)

    for folder in ("untouched_t5", "wide", "cache"):
        shutil.rmtree(folder)
    Path("chat.jsonl").unlink()
    shutil.rmtree(HERE / "stored", ignore_errors=True)
    shutil.copytree(".", HERE / "stored")
    (HERE / "results.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    record()

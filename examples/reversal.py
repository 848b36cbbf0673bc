"""The reversal curse on made-up key-value pairs, after Kitouni et al. 2024, "The Factorization Curse".

python examples/reversal.py

Three tiny models learn rows `key = value` from random weights, and are asked for each side given the other. A masked
model fills the missing side in place. A causal one can only continue, so half of the pairs are also taught as
`value = key`, which shows it that form of question. Only the other half is asked.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import pathmlm

PAIRS, WORDS, SIDE = 100, 100, 4
STEPS, BATCH, RATE = 1500, 64, 6e-3
SHAPE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 16}
SHAPE |= {"initializer_range": 0.1}  # at the usual 0.02, so narrow a model takes long to start attending
SPECIAL = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}

Pairs = list[tuple[str, str]]
Recall = Callable[[Pairs], tuple[list[bool], list[bool]]]


def made_up() -> Pairs:
    rng = random.Random(0)

    def sides(letter: str) -> list[str]:
        numbers = rng.sample(range(WORDS**SIDE), PAIRS)
        return [" ".join(f"{letter}{number // WORDS**i % WORDS}" for i in range(SIDE)) for number in numbers]

    return list(zip(sides("k"), sides("v"), strict=True))


def word_tokenizer() -> transformers.PreTrainedTokenizerFast:
    words = [*SPECIAL.values(), "=", *(f"{letter}{i}" for letter in "kv" for i in range(WORDS))]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def masked(rows: list[str], objective: str, folder: Path) -> Recall:
    tokenizer = word_tokenizer()
    tokenizer.save_pretrained(folder / "shape")
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "cls", "sep", "bos", "eos")}
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer), intermediate_size=170, **SHAPE, **ids)
    config.save_pretrained(folder / "shape")
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    settings = {"model.name": folder / "shape", "model.from_scratch": {}, "model.dropout": 0, "run_dir": folder / "run"}
    settings |= {"data.train": folder / "rows.jsonl", "data.pack": "false", "data.cache_dir": folder / "cache"}
    settings |= {"data.global_batch_size": BATCH, "data.micro_batch_size": BATCH, "trainer.max_steps": STEPS}
    settings |= {"objective.name": objective, "optimizer.learning_rate": RATE}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    subprocess.run([sys.executable, "-m", "pathmlm", "train", *flags], check=True, stdout=subprocess.DEVNULL)
    lm = pathmlm.load(folder / "run")
    blank = " ".join([lm.mask_token] * SIDE)

    def right(questions: list[str], pairs: Pairs) -> list[bool]:
        filled = zip(lm.fill(questions, steps=SIDE), pairs, strict=True)
        return [result.text.split() == f"{key} = {value}".split() for result, (key, value) in filled]

    return lambda pairs: (
        right([f"{key} = {blank}" for key, _ in pairs], pairs),
        right([f"{blank} = {value}" for _, value in pairs], pairs),
    )


def causal(rows: list[str]) -> Recall:
    torch.manual_seed(0)
    tokenizer = word_tokenizer()
    config = transformers.GPT2Config(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=None, **SHAPE)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.tensor(tokenizer(rows).input_ids)  # no dropout
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, round(0.06 * STEPS), STEPS)
    for _ in range(STEPS):
        batch = ids[torch.randperm(len(ids))[:BATCH]]
        torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.mT, batch[:, 1:]).backward()
        optimizer.step(), schedule.step(), optimizer.zero_grad()

    def right(rows: list[str]) -> list[bool]:
        """Greedy decoding gives the answer just when each of its tokens ranks first after those before it."""
        ids = torch.tensor(tokenizer(rows).input_ids)
        return (model(ids[:, :-1]).logits.argmax(-1) == ids[:, 1:])[:, -SIDE:].all(-1).tolist()

    return lambda pairs: (right([f"{k} = {v}" for k, v in pairs]), right([f"{v} = {k}" for k, v in pairs]))


if __name__ == "__main__":
    pairs = made_up()
    asked = pairs[: PAIRS // 2]
    rows = [f"{key} = {value}" for key, value in pairs] + [f"{value} = {key}" for key, value in pairs[PAIRS // 2 :]]
    with tempfile.TemporaryDirectory() as scratch:
        recalls = {f"`{name}` masking": masked(rows, name, Path(scratch) / name) for name in ("uniform", "bert")}
        found = {name: recall(asked) for name, recall in (recalls | {"causal": causal(rows)}).items()}
    print(f"| Training | Values recalled, of {len(asked)} | Keys recalled |\n| --- | --- | --- |")
    for name, (values, keys) in found.items():
        print(f"| {name} | {sum(values)} | {sum(keys)} |")

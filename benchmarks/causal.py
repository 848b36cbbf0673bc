"""Fine-tunes distilgpt2 on the rows that runs/e2e trains on, as the autoregressive peer.

OMP_NUM_THREADS=1 python benchmarks/causal.py --data_dir DATA [--minutes 140]

The budget is CPU time, so a faster machine makes more steps.
"""

import argparse
import json
import time
from itertools import cycle
from pathlib import Path

import torch
import transformers
from outputs import Bench, Outputs
from torch.nn.utils.rnn import pad_sequence

from pathmlm.data.columns import Columns
from pathmlm.data.rows import Corpus, held_out_keys
from pathmlm.files import atomic
from pathmlm.randomness import rng_at
from pathmlm.sequences import batched

MODEL = Path("runs/e2e-distilgpt2")
BATCH, MOST_TOKENS = 16, 80
LEARNING_RATE, WARM_UP = 3e-4, 0.06


def prompt(source: str) -> str:
    return f"{source}\n"


def train(file: Path, minutes: float) -> None:
    """As our recipe: frozen embeddings, no dropout, warm-up and decay, clipping, and logits only for the targets."""
    torch.manual_seed(0)
    rows = list(Corpus(str(file), Columns(), "columns", "train").rows())
    held = held_out_keys(rows, 300)
    rows = [rows[i] for i in rng_at("causal").permutation(len(rows)) if rows[i].key not in held]
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    model.get_input_embeddings().weight.requires_grad_(False)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer, start = torch.optim.AdamW(trained, betas=(0.9, 0.98), fused=True), time.process_time()
    for step, batch in enumerate(batched(cycle(rows), BATCH)):
        if (spent := (time.process_time() - start) / (60 * minutes)) >= 1:
            break
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(spent / WARM_UP, (1 - spent) / (1 - WARM_UP))
        pairs = [tokenizer([prompt(row.source), row.targets[0] + tokenizer.eos_token]).input_ids for row in batch]
        pairs.sort(key=lambda pair: sum(map(len, pair)))
        count, total = sum(len(target) for _, target in pairs), 0.0
        for part in batched(pairs, BATCH // 2):  # short and long apart, for less padding
            ids = pad_sequence([torch.tensor(source + target) for source, target in part], batch_first=True)
            gold = pad_sequence([torch.tensor([-1] * len(source) + target) for source, target in part], True, -1)[:, 1:]
            logits = model.lm_head(model.transformer(ids[:, :-1], use_cache=False).last_hidden_state[gold >= 0])
            loss = torch.nn.functional.cross_entropy(logits, gold[gold >= 0], reduction="sum") / count
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), optimizer.zero_grad()
        print(f"step {step}: loss {total:.3f}", flush=True)
    with atomic(MODEL) as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        (scratch / "training.json").write_text(json.dumps({"steps": step, "minutes": minutes}))


def trained_steps() -> int:
    return json.loads((MODEL / "training.json").read_text())["steps"]


def decoded(bench: Bench) -> Outputs:
    return bench.kept(MODEL, "distilgpt2, fp32", Writer(MODEL))


class Writer:
    """Greedy decoding through transformers' `generate`."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    @torch.no_grad()
    def __call__(self, sources: list[str]) -> list[tuple[str, int]]:
        """Each text with its passes."""
        inputs, end = (
            self.tokenizer(list(map(prompt, sources)), return_tensors="pt", padding=True),
            self.tokenizer.eos_token_id,
        )
        ids = self.model.generate(**inputs, max_new_tokens=MOST_TOKENS, do_sample=False, pad_token_id=end)
        new = ids[:, inputs.input_ids.shape[1] :]
        texts = self.tokenizer.batch_decode(new, skip_special_tokens=True)
        return list(zip(texts, ((new != end).sum(-1) + 1).clamp(max=MOST_TOKENS).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=140, help="The CPU time of our two stages together.")
    options = parser.parse_args()
    if MODEL.exists():
        raise SystemExit(f"{MODEL} exists already.")
    train(options.data_dir / "e2e_nlg/train.jsonl.gz", options.minutes)

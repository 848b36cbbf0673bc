"""Make the demo's data: invented forecasts, each of which can be worded in several ways.

python data/make_weather.py
"""

import json
import random
from itertools import product
from pathlib import Path

CITIES = ["Oslo", "Paris", "Cairo", "Tokyo", "Sydney", "Dublin", "Madrid", "Boston", "Delhi", "Berlin", "Rome", "Seoul"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
SKIES = {"rain": "rainy", "sun": "sunny", "wind": "windy", "clouds": "cloudy"}
WORDINGS = [
    "On {day}, {city} will be {adjective} at {degrees} degrees.",
    "{city} will see {sky} and {degrees} degrees on {day}.",
    "Expect {sky} in {city} on {day}, at {degrees} degrees.",
    "It will be {adjective} and {degrees} degrees in {city} on {day}.",
]


def make() -> dict[str, list[dict]]:
    """Rows by split. No forecast is in both."""
    rng = random.Random(0)
    forecasts = rng.sample(list(product(CITIES, DAYS, SKIES, range(5, 31))), 560)
    rows = [
        {
            "source": f"{city}, {day}, {sky}, {degrees}",
            "references": [
                w.format(city=city, day=day, sky=sky, adjective=SKIES[sky], degrees=degrees) for w in WORDINGS
            ],
        }
        for city, day, sky, degrees in forecasts
    ]
    return {"train": rows[:500], "validation": rows[500:]}


def as_text(rows: list[dict]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    for split, rows in make().items():
        (Path(__file__).parent / f"weather_{split}.jsonl").write_text(as_text(rows), encoding="utf-8")

"""The latency, throughput and memory of `pathmlm serve`, as a table for docs/speed.md. It starts its own server.

python benchmarks/serving.py runs/e2e-paths DATA/e2e_nlg/validation.jsonl --requests 1:100 32:500
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle, islice

import numpy as np
import psutil
from common.tables import header, row

from pathmlm.data.schema.columns import Columns
from pathmlm.data.schema.rows import read_references


def seconds(port: int, body: str) -> float:
    start, connection = time.perf_counter(), HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/generate", body)
    if (reply := connection.getresponse()).status != 200:
        raise SystemExit(reply.read())
    reply.read()
    connection.close()
    return time.perf_counter() - start


def main(model: str, data: str, requests: list[str], precision: str, settings: dict[str, object]) -> None:
    bodies = cycle(json.dumps({"source": one.source, **settings}) for one in read_references(data, Columns()))
    command = [sys.executable, "-m", "pathmlm", "serve", model, "--port", "0", "--precision", precision]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(filter(None, (re.search(r"Serving .*:(\d+)$", line) for line in server.stderr)))[1])
            header("Clients", "Requests", "Median, ms", "99th percentile, ms", "Texts a second", "Memory after, MB")
            for clients, count in (map(int, one.split(":")) for one in requests):
                start = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    times = list(pool.map(seconds, [port] * count, islice(bodies, count)))
                rate, memory = count / (time.perf_counter() - start), psutil.Process(server.pid).memory_info().rss
                row(
                    clients, count, *(1000 * np.percentile(times, [50, 99])).astype(int), f"{rate:.1f}", memory // 10**6
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--requests", nargs="+", default=["1:100", "32:500"], help="Each round's CLIENTS:REQUESTS.")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--settings", type=json.loads, default={}, help='Of every request, such as {"paths": 1}.')
    main(**vars(parser.parse_args()))

"""A real server process on a free port of the loopback address, and the batcher by itself."""

import json
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import openai
import pytest

import pathmlm
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.serving.batcher import MOST_WAITING, Batcher
from tests.tiny import SOURCES


@pytest.fixture(scope="module")
def lm(pair_folder):
    return pathmlm.load(pair_folder)


def ask(port, body, route="/generate"):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request(
        "GET" if body is None else "POST", route, body if isinstance(body, bytes | None) else json.dumps(body)
    )
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


BAD = [
    (b"{not json", 400, "Invalid JSON"),
    (b'{"source": "\\ud800"}', 400, "Invalid JSON"),
    ({}, 400, "source: Field required"),
    ({"source": []}, 400, "messages must be"),
    ({"source": {"city": "Oslo"}}, 400, "no column 'source'"),
    ({"source": "Oslo", "steps": "2"}, 400, "steps: Input should be a valid integer"),
    ({"source": "Oslo", "paths": 17}, 400, "paths: Input should be less than or equal to 16"),
    ({"source": "Oslo", "paths": 8, "lengths": 8}, 400, "at most 16"),
    ({"source": "Oslo", "beams": 2}, 400, "does not apply"),
    ({"source": "Oslo", "include": "rain", "exclude": "rain"}, 400, "is excluded"),
    ({"source": "Oslo", "order": "tests.tiny.ROWS"}, 400, "order: Input should be"),
    *(({"source": "Oslo", name: "runs/other"}, 400, f"{name}: Extra inputs") for name in ("judge", "choice", "model")),
    ({"source": "Oslo " * 999}, 400, "Set truncate"),
    ({"source": "a" * 2**18}, 413, "at most 262144 bytes"),
]


@pytest.mark.oldest
def test_a_server_answers_refuses_and_finishes_its_requests_on_sigterm(pair_folder, lm, cli, refused):
    command = [sys.executable, "-m", "pathmlm", "serve", pair_folder, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(32) as clients:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
            assert ask(port, None, "/health")[1]["status"] == "ok"
            assert "Change --port" in refused("serve", pair_folder, "--port", port)
            line = json.loads(cli("generate", pair_folder, "--prompt", "Oslo", "--steps", 2, "--n_best", 2))
            assert ask(port, {"source": "Oslo", "steps": 2, "n_best": 2}) == (200, line)

            good = [{"source": source, "include": word} for source in SOURCES for word in ("rain", "sun")]
            replies = list(clients.map(lambda body: ask(port, body), [body for body, *_ in BAD] + good))
            for (_, status, cause), reply in zip(BAD, replies, strict=False):
                assert reply[0] == status and cause in reply[1]["error"]["message"]
            expected = [lm.generate(body["source"], include=body["include"])[0].text for body in good]
            assert [reply["text"] for _, reply in replies[len(BAD) :]] == expected

            check_openai(
                openai.OpenAI(
                    base_url=f"http://127.0.0.1:{port}/v1",
                    api_key="none",
                    http_client=openai.DefaultHttpxClient(trust_env=False),
                ),
                lm,
            )

            slow = [
                clients.submit(ask, port, {"source": "Oslo", "steps": 32, "paths": 16, "length": 40, "seed": i})
                for i in range(8)
            ]
            while not ask(port, None, "/health")[1]["waiting"] and not slow[-1].done():
                pass
            slow[0].result()
            server.send_signal(signal.SIGTERM)
            assert [one.result()[0] for one in slow] == [200] * 8 and server.wait(60) == 0
        finally:
            server.kill()


def check_openai(client, lm):
    (model,), text = client.models.list(), lm.generate("Oslo", steps=2)[0].text
    asked = {"model": model.id, "messages": [{"role": "user", "content": "Oslo"}], "extra_body": {"steps": 2}}
    assert client.chat.completions.create(**asked).choices[0].message.content == text
    assert "".join(one.choices[0].delta.content for one in client.chat.completions.create(**asked, stream=True)) == text
    assert client.completions.create(model="any", prompt="Oslo", extra_body={"steps": 2}).choices[0].text == text
    cut = client.chat.completions.create(**asked, max_tokens=1)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 1)
    with pytest.raises(openai.BadRequestError, match="not trained on conversations"):
        client.chat.completions.create(model="any", messages=[{"role": "system", "content": "Hi"}, *asked["messages"]])


def test_waiting_requests_share_a_batch_a_lone_one_does_not_wait_and_the_queue_is_bounded(lm, monkeypatch):
    sizes, running, go, decode = [], threading.Event(), threading.Event(), Parallel.decode

    def held(self, jobs):
        sizes.append(len(jobs))
        running.set()
        go.wait()
        return decode(self, jobs)

    monkeypatch.setattr(Parallel, "decode", held)
    batcher, plain, sampled = Batcher(lm._network), Decoding(steps=1), Decoding(steps=1, temperature=2)
    batcher.submit("Oslo", plain, {})
    assert running.wait(60)
    samples = [batcher.submit("Oslo", sampled, {}) for _ in range(2)]
    results = [batcher.submit("Rome", plain, {"include": ("rain",)}) for _ in range(MOST_WAITING - 2)]
    with pytest.raises(queue.Full):
        batcher.submit("Rome", plain, {})
    go.set()
    assert all("rain" in one.result().text for one in results) and samples[0].result() == samples[1].result()
    assert sizes[:3] == [1, 1, 1] and sizes[3] > 32

"""What the guards of `leakgauge serve` add to the time of a 100-record request.

    python benchmarks/service.py DATA_FOLDER

The same saved model runs behind `leakgauge serve` with every guard on, and behind a bare FastAPI
route that checks nothing. One client sends each request to both, in alternating order, so that a
change in the machine's load hits both alike. No record is sent twice, which is the costly case for
the count of repeats.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import skops.io
import uvicorn
from datasets import halves, on_raw_frame, table
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from leakgauge.commands.keys import add_key

RECORDS, WARM_UP, REQUESTS = 100, 20, 300
GUARDS = ["--outputs", "round:1", "--rate", "1000000/minute", "--budget", "1000000"]


def bare(path, port):
    """As lean as FastAPI gets: no validation, no thread pool, no encoder and no log."""
    model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    app = FastAPI()

    @app.post("/v1/predict")
    async def predict(request: Request):
        frame = pd.DataFrame((await request.json())["records"])
        return JSONResponse({"predictions": model.predict_proba(frame).tolist()})

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")


def started(stack, command, key, log):
    """A client of the server that `command` starts, on a port that is appended to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, *command, str(port)], stderr=log, env=one_thread)
    stack.enter_context(process)
    stack.callback(process.terminate)
    headers = {"Authorization": f"Bearer {key}"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False)
    stack.enter_context(client)
    while process.poll() is None:
        try:
            client.get("/health")
            return client
        except httpx.TransportError:
            time.sleep(0.2)
    raise SystemExit(f"{command} did not start.")


def milliseconds(model, bodies):
    """A row per request: bare, guarded."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        skops.io.dump(model, path := folder / "model.skops")
        key, log = (
            add_key("benchmark", state=folder),
            stack.enter_context((folder / "log").open("w")),
        )
        guarded = ["-m", "leakgauge", "serve", path, "--state", folder, *GUARDS, "--port"]
        clients = [started(stack, c, key, log) for c in ([__file__, "--bare", path], guarded)]
        times = np.zeros((len(bodies), 2))
        for i, body in enumerate(bodies):
            for side in (i % 2, 1 - i % 2):
                start = time.perf_counter()
                response = clients[side].post("/v1/predict", content=body)
                times[i, side] = time.perf_counter() - start
                assert len(response.raise_for_status().json()["predictions"]) == RECORDS
    return 1000 * times[WARM_UP:]


def main(folder):
    adult = table(folder, "adult")
    (x, y), _ = halves(adult, "income", 10_000)
    numbers = list(x.select_dtypes("number"))
    starts = range(0, (WARM_UP + REQUESTS) * RECORDS, RECORDS)
    print("| Model | Bare, mean | Guarded, mean | Added (95% interval) | Added to the median |")
    print("|---|---|---|---|---|")
    for name, model, columns in [
        ("Forest", on_raw_frame(RandomForestClassifier(100, random_state=0)), list(x)),
        ("Logistic", on_raw_frame(LogisticRegression(max_iter=1000), scale=True), list(x)),
        ("Logistic, numbers only", LogisticRegression(solver="newton-cholesky"), numbers),
    ]:
        rows = adult[columns].drop_duplicates().to_dict("records")
        bodies = [json.dumps({"records": rows[at : at + RECORDS]}) for at in starts]
        times = milliseconds(model.fit(x[columns], y), bodies)
        means, medians = times.mean(axis=0), np.median(times, axis=0)
        draws = np.random.default_rng(0).choice(times, (2000, len(times))).mean(axis=1)
        low, high = np.quantile(draws[:, 1] / draws[:, 0] - 1, [0.025, 0.975])
        print(
            f"| {name} | {means[0]:.1f} ms | {means[1]:.1f} ms | {means[1] / means[0] - 1:.0%} "
            f"({low:.0%} to {high:.0%}) | {medians[1] / medians[0] - 1:.0%} |"
        )


if __name__ == "__main__":
    bare(*sys.argv[2:]) if sys.argv[1] == "--bare" else main(sys.argv[1])

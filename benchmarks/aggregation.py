"""Time, bytes and error of the protected sums, with every party in one process on one thread.

python benchmarks/aggregation.py [--only scale|flower|schemes|dghv]
"""

import argparse
import logging
import os
import resource
import statistics
import sys
import time
from types import SimpleNamespace

import numpy as np

from leakgauge.crypto import dghv
from leakgauge.crypto.keys import generate_key
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import Party, new_run_name
from leakgauge.federated.secagg.client import ClientRequirements, SecAggClient
from leakgauge.federated.secagg.encoding import SCHEMES, ClientUpdate, FixedPoint
from leakgauge.federated.secagg.protocol import AggregationPlan
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.federated.transport import InProcessTransport


def updates_of(clients, size):
    rng = np.random.default_rng(0)
    return {
        f"client {i}": ClientUpdate(
            rng.standard_normal(size, np.float32), int(rng.integers(100, 1000))
        )
        for i in range(clients)
    }


def error_of(mean, updates):
    total = sum(u.values.astype(np.float64) * u.weight for u in updates)
    return np.abs(mean - total / sum(u.weight for u in updates)).max()


def our_round(protect, updates, leaving=()):
    """One round, with the model sent to each client. `leaving` go after dealing their shares."""
    size, run = len(next(iter(updates.values())).values), new_run_name()
    hub, sites = Identity.generate("server"), [Identity.generate(name) for name in updates]
    roster = Roster.of(hub.member, [site.member for site in sites])
    key = generate_key(SCHEMES[protect]) if protect in SCHEMES else None
    handlers = {
        site.name: SecAggClient(
            party=Party(site, roster, run),
            rules=ClientRequirements(protect=protect),
            contribute=lambda task, plan, update=updates[site.name]: update,
            key=key,
        ).handle
        for site in sites
    }
    transport = InProcessTransport(
        handlers, lambda to: to.recipient in leaving and to.stage != "share"
    )
    server = SecAggServer(
        party=Party(hub, roster, run), transport=transport, key=key and key.public
    )
    encoding = FixedPoint.fit(protect, clients=len(sites), clip=8, max_weight=1000, min_weight=100)
    plan = AggregationPlan(protect=protect, cohort=tuple(updates), size=size, encoding=encoding)
    model = np.ones(size, np.float32).tobytes()
    start = time.perf_counter()
    outcome = server.sum(1, plan, payload=model)
    result = outcome.sum or outcome.encrypted.decrypt(key)
    seconds = time.perf_counter() - start
    kept = [updates[name] for name in outcome.survivors]
    return SimpleNamespace(
        seconds=seconds,
        error=error_of(result.mean, kept),
        upload=outcome.traffic.received / len(kept) / size,
        result=result,
        kept=kept,
        encoding=encoding,
    )


def flower_round(updates):
    """Flower's own workflow and client mod, with the same graph and threshold as ours."""
    for name in ("FLWR_DISABLE_UPDATE_CHECK", "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"):
        os.environ[name] = "1"
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    from flwr.app import ConfigRecord, Context, Message, RecordDict
    from flwr.app.message import message
    from flwr.client.mod import secaggplus_mod
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.compat.common import recorddict_compat as compat
    from flwr.server import LegacyContext
    from flwr.server.strategy import FedAvg
    from flwr.server.workflow import SecAggPlusWorkflow, constant

    logging.getLogger("flwr").setLevel(logging.ERROR)
    identity = message.TaskIdentity
    identity.run_id = identity.node_id = identity.task_id = 1
    nodes = dict(enumerate(updates.values(), start=100))
    contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in nodes}

    def fit(request, context):
        update = nodes[context.node_id]
        done = FitRes(
            Status(Code.OK, ""), ndarrays_to_parameters([update.values]), update.weight, {}
        )
        return Message(compat.fitres_to_recorddict(done, False), reply_to=request)

    def deliver(request):
        # The workflow gives several nodes one record, which the mod then changes.
        records = request.content.items()
        request.content = RecordDict(
            {k: ConfigRecord(dict(v)) if isinstance(v, ConfigRecord) else v for k, v in records}
        )
        return secaggplus_mod(request, contexts[request.metadata.dst_node_id], fit)

    grid = SimpleNamespace(send_and_receive=lambda requests, timeout: [*map(deliver, requests)])
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), strategy=FedAvg())
    for node in nodes:
        context.client_manager.register(SimpleNamespace(cid=str(node), node_id=node))
    model = ndarrays_to_parameters([np.ones_like(nodes[100].values)])
    context.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    context.state[constant.MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(model, True)
    start = time.perf_counter()
    SecAggPlusWorkflow(num_shares=len(nodes), reconstruction_threshold=6)(grid, context)
    seconds = time.perf_counter() - start
    mean = context.state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0]
    return SimpleNamespace(seconds=seconds, error=error_of(mean, list(nodes.values())))


def scale():
    updates = updates_of(100, 1_000_000)
    leaving = set(np.random.default_rng(0).choice(list(updates), 30, replace=False))
    done = our_round("masked", updates, leaving)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    plain = done.encoding.decode(sum(map(done.encoding.encode, done.kept)), len(done.kept))
    exact = np.array_equal(done.result.total, plain.total)
    print(
        f"100 clients × 1,000,000 values, {len(done.kept)} survivors: {done.seconds:.1f} s, "
        f"{peak:.2f} GB, exact after quantisation: {exact}, max error {done.error:.1e}"
    )


def flower():
    updates = updates_of(10, 100_000)
    pairs = [(our_round("masked", updates), flower_round(updates)) for _ in range(5)]
    medians = []
    for name, runs in zip(("leakgauge", "Flower SecAgg+"), zip(*pairs, strict=True), strict=True):
        medians.append(statistics.median(run.seconds for run in runs))
        print(
            f"10 clients × 100,000 values, {name}: {medians[-1]:.3f} s, "
            f"max error {runs[0].error:.1e}"
        )
    print(f"{medians[1] / medians[0]:.1f} times faster (medians of 5, taken in turn)")


def report(protect, clients, size):
    runs = [our_round(protect, updates_of(clients, size)) for _ in range(3)]
    print(
        f"{clients} clients × {size:,} values, {protect}: "
        f"{statistics.median(run.seconds for run in runs):.3f} s, "
        f"{runs[0].upload:.1f} bytes a value, max error {runs[0].error:.1e}"
    )


def schemes():
    for protect in ("none", "masked", "encrypted"):
        report(protect, 20, 100_000)


def multi_bit():
    for protect in ("encrypted", "dghv"):
        report(protect, 5, 20_000)
    p, count = int.from_bytes(dghv.generate()[0]), 1000
    for bits in (1, dghv.MESSAGE_BITS):
        start = time.perf_counter()
        size = sum(dghv.encrypt_number(p, 1, bits).bit_length() / 8 for _ in range(count))
        seconds, values = time.perf_counter() - start, count * bits / (8 * dghv.SLOT_BYTES)
        print(
            f"DGHV, {bits} bits a ciphertext: {size / values:,.0f} bytes and "
            f"{1000 * seconds / values:.4f} ms to encrypt a 40-bit value"
        )


if __name__ == "__main__":
    cases = {"scale": scale, "flower": flower, "schemes": schemes, "dghv": multi_bit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    only = parser.parse_args().only
    for case in [only] if only else cases:
        cases[case]()

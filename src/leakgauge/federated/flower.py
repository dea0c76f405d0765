"""Flower as a transport. It carries signed bytes, and its own aggregation is not used."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr.app import Message
    from flwr.serverapp import Grid

OFFLINE_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
"""Without these, Flower contacts outside hosts. It reads them as it is imported."""

_POLL_SECONDS = 0.5


def disable_telemetry() -> None:
    os.environ.update(OFFLINE_ENVIRONMENT)


@dataclass(frozen=True)
class FlowerTransport:
    """Carries messages over a Flower grid, to nodes found by their registered names."""

    grid: "Grid"
    seconds: float

    def wait_for(self, names: Sequence[str]) -> None:
        """Wait until all the named nodes have connected, or the time is up."""
        deadline = time.monotonic() + self.seconds
        while not set(names) <= self._nodes().keys() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def exchange(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        nodes, waiting = self._nodes(), dict[str, str]()
        for name, raw in requests:
            if name in nodes:
                message = _message(raw, dst_node_id=nodes[name], message_type="train")
                waiting |= dict.fromkeys(filter(None, self.grid.push_messages([message])), name)
        deadline = time.monotonic() + self.seconds
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            for reply in self.grid.pull_messages(list(waiting)):
                name = waiting.pop(reply.metadata.reply_to_message_id, "")
                if raw := _content(reply):
                    yield name, raw

    def _nodes(self) -> dict[str, int]:
        return {node.name: node.node_id for node in self.grid.get_nodes()}


def reply_to(message: "Message", handle: Callable[[bytes], bytes | None]) -> "Message":
    """Answer a Flower message with what `handle` makes of its signed bytes."""
    return _message(handle(_content(message)) or b"", reply_to=message)


def _message(raw: bytes, **address: object) -> "Message":
    from flwr.app import ConfigRecord, Message, RecordDict

    content = RecordDict({"leakgauge": ConfigRecord({"signed": raw})})
    message: Message = Message(content, **address)  # type: ignore[call-overload]
    return message


def _content(message: "Message") -> bytes:
    record = message.content.config_records.get("leakgauge") if message.has_content() else None
    raw = record.get("signed") if record else None
    return raw if isinstance(raw, bytes) else b""

"""Every build opens a data folder of format 1. Run this file to make such an archive anew."""

import contextlib
import sys

import pytest

from backlog import expect_numbers, fill
from broker import get
from data_folder import (
    make_archive,
    opened,
    record_types,
    restart_from_checkpoint,
    wait_for_empty_batch,
)
from lua_scripts import CONFIG, RANGE
from server import ROOT, Server

pytestmark = pytest.mark.moonhare_only

ARCHIVE = ROOT / "tests/fixtures/format-1.tar.xz"
QUEUES = {
    "plain": {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"},
    "dead": {},
    "ranked": {"max_priority": 5},
    "quorum": {"queue_type": "quorum"},
    "young": {"auto_delete": True},
    "left": {},
    "right": {},
}
KEPT = {"delivery_mode": 2}


def declare(broker):
    broker.exchange("x-range", "ages", durable=True, arguments={"header": "age"})
    broker.exchange("topic", "events", durable=True)
    broker.exchange("fanout", "inner", durable=True, internal=True, auto_delete=True)
    for name, options in QUEUES.items():
        broker.queue(name, durable=True, **options)


def add_traffic(broker, part, numbers):
    """The first part ends up in the checkpoint and a segment, the second in the journal."""
    fill(broker, "fan.out", numbers, exchange="events")
    broker.fill("ranked", f"low {part}", **KEPT)
    broker.fill("ranked", f"high {part}", priority=5, headers={"part": part}, **KEPT)
    broker.fill("ranked", "transient")
    broker.fill("quorum", f"poison {part}")
    broker.fill("plain", "acked", f"rejected {part}", **KEPT)
    broker.publish("", "nowhere", f"hidden {part}", headers={"BCC": ["plain"]}, **KEPT)
    channel = broker.channel()
    taken = {message.body: message.tag for message in iter(lambda: get(channel, "plain"), None)}
    channel.basic_ack(taken["acked"])
    channel.basic_reject(taken[f"rejected {part}"], requeue=False)
    channel.close()
    for _ in range(2):
        channel = broker.channel()
        list(iter(lambda channel=channel: get(channel, "quorum"), None))
        channel.close()
    broker.fill("young", "expired", expiration="1000", **KEPT)


def make(server):
    broker = server.restart()
    declare(broker)
    broker.ch.exchange_bind("inner", "events", "fan.*")
    for queue in "left", "right":
        broker.ch.queue_bind(queue, "inner")
    broker.fill(broker.queue("deleted", durable=True), "m", **KEPT)
    add_traffic(broker, 1, range(3000))
    restart_from_checkpoint(server)
    broker = server.broker
    broker.ch.queue_bind("young", "ages", "0-17")
    broker.ch.queue_delete("deleted")
    add_traffic(broker, 2, range(3000, 3010))
    wait_for_empty_batch(server)
    server.kill()


@pytest.fixture
def server(tmp_path):
    with contextlib.closing(Server(tmp_path, CONFIG, {"a.lua": RANGE})) as server:
        yield opened(server, ARCHIVE)


def test_the_archive_has_every_type_of_record(server):
    [journal], [segment] = server.files("journal-*"), server.files("segment-*")
    checkpoint = (server.data_dir / "checkpoint").read_bytes()
    assert checkpoint.startswith(b"moonhare data format 1\n")
    assert record_types(checkpoint.split(b"\n", 1)[1]) == {2, 3, 4, 12, 13}
    assert record_types(segment.read_bytes()) == {6, 8}
    assert record_types(journal.read_bytes()) == {1, 4, 5, 6, 7, 9, 10, 11}


@pytest.mark.parametrize("first", ["a start", "a repair"])
def test_its_contents(server, first):
    if first == "a repair":
        assert "is intact" in server.run("repair").stderr
    broker = server.restart()
    assert not broker.queue_exists("deleted")
    assert all(map(broker.exchange_exists, ["ages", "events", "inner"]))
    assert all(map(broker.queue_exists, QUEUES))
    declare(broker)  # with equal flags and arguments, or it fails

    ranked = broker.expect("ranked", "high 1", "high 2", "low 1", "low 2")
    assert [message.headers for message in ranked] == [{"part": 1}, {"part": 2}, {}, {}]
    poison = broker.expect("quorum", "poison 1*", "poison 2*")
    assert [message.headers["x-delivery-count"] for message in poison] == [4, 2]
    hidden = broker.expect("plain", "hidden 1*", "hidden 2*")
    assert [(message.route, message.headers) for message in hidden] == [(("", "nowhere"), {})] * 2
    dead = broker.expect("dead", "rejected 1", "rejected 2")
    assert [message.deaths for message in dead] == [[("plain", "rejected", 1)]] * 2

    for age in 17, 18:
        broker.publish("ages", "", str(age), headers={"age": age})
    broker.expect("young", "17")
    fill(broker, "fan.in", [3010], exchange="events")
    for queue in "left", "right":
        expect_numbers(broker, queue, range(3011), 100)


if __name__ == "__main__":
    make_archive(sys.argv[1], make, CONFIG, {"a.lua": RANGE})

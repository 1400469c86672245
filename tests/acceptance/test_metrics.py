"""/metrics, as Prometheus reads it."""

import os
import shutil
import subprocess

import pytest
from pika import spec

from definitions_support import load, queue
from server import ROOT

pytestmark = pytest.mark.moonhare_only

PROMTOOL = shutil.which("promtool", path=f"{os.environ['PATH']}:{ROOT}/build/tools") or "promtool"
GUEST = ("guest", "guest")


def scrape(server, where="", auth=None):
    return server.http(f"/metrics{where}", auth=auth)


def samples(response):
    """Has promtool check the text. Returns {name with labels: value}."""
    assert response.status_code == 200
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    verdict = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=response.content, capture_output=True, timeout=30
    )
    assert (verdict.returncode, verdict.stderr) == (0, b"")
    pairs = [line.rsplit(" ", 1) for line in response.text.split("\n")[:-1] if line[0] != "#"]
    assert len(dict(pairs)) == len(pairs)
    return {name.removeprefix("rabbitmq_"): float(value) for name, value in pairs}


def test_figures_follow_the_traffic(serve):
    server = serve("limits: {memory: 300MiB}")
    broker = server.broker
    name = broker.queue("secret-name")
    broker.fill(name, "a", "bb", "ccc", "dddd")
    broker.publish("", "nowhere", "lost")
    channel = broker.channel()
    channel.basic_ack(channel.basic_get(name)[0].delivery_tag)
    channel.basic_get(name, auto_ack=True)
    channel.basic_get(name)
    response = scrape(server)
    found = samples(response)
    expected = {
        "connections": 1,
        "connections_opened_total": 1,
        "queues": 1,
        "queues_created_total": 1,
        "queue_messages": 2,
        "queue_messages_ready": 1,
        "queue_messages_ready_bytes": 4,
        "queue_messages_unacked_bytes": 3,
        "global_messages_received_total": 5,
        "global_messages_routed_total": 4,
        "global_messages_unroutable_dropped_total": 1,
        "global_messages_delivered_total": 3,
        "global_messages_delivered_get_auto_ack_total": 1,
        "global_messages_acknowledged_total": 1,
        "resident_memory_limit_bytes": 300 << 20,
        "alarms_memory_used_watermark": 0,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["process_resident_memory_bytes"] > 1 << 20 and found["process_open_fds"] > 3
    assert "secret-name" not in response.text and 'rabbitmq_node="moonhare@' in response.text
    channel.queue_delete(name)
    found = samples(scrape(server))
    assert (found["queue_messages"], found["queue_messages_published_total"]) == (0, 4)


def test_each_queue_has_samples_whatever_its_name(serve):
    server = serve()
    load(server, {"queues": [queue(f"q{number}") for number in range(1500)]})
    load(server, {"queues": [queue('a"b\\c\nd é')]})
    wire = server.broker.wire()
    wire.open_channel(9)
    for name in b"\xfe", b"\xff":
        wire.call(9, spec.Queue.Declare(queue=name), spec.Queue.DeclareOk)
    wire.publish(9, "", b"\xff", b"")
    wire.round_trip(9)
    found = samples(scrape(server, "/per-object", GUEST))
    ready = {key: value for key, value in found.items() if key.startswith("queue_messages_ready{")}
    assert len(ready) == 1503 and sum(ready.values()) == 1
    assert ready['queue_messages_ready{vhost="/",queue="%FF"}'] == 1
    assert r'queue_messages_ready{vhost="/",queue="a\"b\\c\nd é"}' in ready


def test_names_are_for_monitors(serve):
    server = serve()
    tags = "management", "monitoring"
    load(server, {"users": [{"name": tag, "password": "p", "tags": tag} for tag in tags]})
    assert scrape(server, "/per-object").status_code == 401
    assert scrape(server, "/per-object", ("management", "p")).status_code == 401
    assert scrape(server, "/per-object", ("monitoring", "p")).status_code == 200

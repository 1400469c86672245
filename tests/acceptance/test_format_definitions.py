"""Every build opens the kinds of definition that the first archive of format 1 lacks. Run this file
to make such an archive anew."""

import contextlib
import sys

import pytest

from api_support import Api, User, Vhost, assert_has, names, path, salted_hash
from data_folder import (
    make_archive,
    opened,
    record_types,
    restart_from_checkpoint,
    wait_for_empty_batch,
)
from server import ROOT, Server

pytestmark = pytest.mark.moonhare_only

ARCHIVE = ROOT / "tests/fixtures/format-1-definitions.tar.xz"
TEN_YEARS = 315_360_000_000
SCRIPT = """
local moonhare = require "moonhare"
local counts = moonhare.store("counts", { durable = true })
local policy = moonhare.policy "all"

policy:on("queue.declare", function(queue) queue:default("x-max-priority", 3) end)
policy:on("basic.publish", function(message)
  message.headers.number = counts:increment "published"
  if message.headers.wait then message:delay(message.headers.wait) end
end)
policy:on("basic.reject", function(message)
  if message.attempts == 0 then message:retry(0) else message:drop() end
end)

local latest = moonhare.exchange "x-latest"
function latest:bind(binding)
  for _, kept in pairs(self.store) do binding:send(kept) end
end
function latest:route(message) self.store:set(message.routing_key, message) end
"""
SETUP = ("scripts: [a.lua]", {"a.lua": SCRIPT})
KEPT = {"delivery_mode": 2}
RIGHTS = {"configure": "^c", "write": "^w", "read": "^r"}
TOPIC = {"exchange": "amq.topic", "write": "^a", "read": "^b"}
POLICY = {"pattern": "^work$", "definition": {"max-length": 7}}


def add(api, part):
    """The first part ends up in the checkpoint, the second in the journal."""
    name = f"part {part}"
    api.put(path("vhosts", name), {"description": name, "tags": "a,b"})
    vhost = Vhost(api, name)
    hashed = {"password_hash": salted_hash(name, "sha512"), "tags": "monitoring"}
    api.put(path("users", name), {**hashed, "hashing_algorithm": "rabbit_password_hashing_sha512"})
    api.put(vhost.path("permissions", name), RIGHTS)
    api.put(vhost.path("topic-permissions", name), TOPIC)
    api.put(path("user-limits", name, "max-channels"), {"value": part})
    api.put(vhost.path("vhost-limits", "max-queues"), {"value": 9})
    api.put(vhost.path("policies", "short"), POLICY)
    api.put(path("global-parameters", name), {"value": [part]})
    vhost.publish(vhost.exchange("x-latest", "latest"), "key", name, KEPT)
    vhost.publish("", vhost.queue("work"), "retried", KEPT)
    vhost.fetch("work", ackmode="reject_requeue_false")
    for step in range(10):  # falling times, which need more buckets than there are runs
        headers = {"wait": TEN_YEARS - step * 1000}
        vhost.publish("amq.fanout", "", str(step), {**KEPT, "headers": headers})


def make(server):
    server.restart()
    add(Api.of(server), 1)
    restart_from_checkpoint(server)
    add(Api.of(server), 2)
    Api.of(server).delete(path("vhosts", "/"))
    wait_for_empty_batch(server)
    server.kill()


@pytest.fixture
def server(tmp_path):
    with contextlib.closing(Server(tmp_path, *SETUP)) as server:
        yield opened(server, ARCHIVE)


def test_both_files_have_entries_of_stores(server):
    checkpoint = (server.data_dir / "checkpoint").read_bytes().split(b"\n", 1)[1]
    assert 14 in record_types(checkpoint) & record_types(server.files("journal-*")[0].read_bytes())


@pytest.mark.parametrize("first", ["a start", "a repair"])
def test_its_contents(server, first):
    if first == "a repair":
        assert "is intact" in server.run("repair").stderr
    server.start()
    api = Api.of(server)
    assert sorted(names(api.get("/vhosts"))) == ["part 1", "part 2"]
    for part in 1, 2:
        name = f"part {part}"
        vhost = Vhost(api, name)
        assert_has(api.get(vhost.path("vhosts")), {"description": name, "tags": ["a", "b"]})
        assert api.login(User(name, name)).get("/whoami")["tags"] == ["monitoring"]
        assert_has(api.get(vhost.path("permissions", name)), RIGHTS)
        assert_has(api.get(vhost.path("topic-permissions", name))[0], TOPIC)
        assert api.get(path("user-limits", name))[0]["value"] == {"max-channels": part}
        assert api.get(vhost.path("vhost-limits"))[0]["value"] == {"max-queues": 9}
        assert api.get(path("global-parameters", name))["value"] == [part]
        work = api.get(vhost.path("queues", "work"))
        assert work["policy"] == "short" and "x-max-priority" not in work["arguments"]

        vhost.publish("", "work", "urgent", {"priority": 3})
        urgent, retried = vhost.fetch("work", ackmode="reject_requeue_false")
        assert (urgent["payload"], retried["payload"]) == ("urgent", "retried")
        assert urgent["properties"]["headers"]["number"] == 24 + part and retried["redelivered"]
        vhost.bind("latest", vhost.queue("late"))
        assert vhost.drain("late") == [name]
        waiting = api.get(vhost.path("exchanges", "amq.fanout"))["messages_delayed"]
        assert waiting == 10


if __name__ == "__main__":
    make_archive(sys.argv[1], make, *SETUP)

"""A dry run shows the bindings that a shipped type chose as matches, in Lua and in C alike."""

import pytest

from definitions_support import binding, exchange, load, queue

pytestmark = pytest.mark.moonhare_only

KEYS = {
    "x-consistent-hash": "1",
    "x-modulus-hash": "",
    "x-random": "",
    "x-local-random": "",
    "x-rtopic": "1",
    "x-lvc": "1",
    "x-recent-history": "",
    "x-message-deduplication": "",
}


def test_the_matches_lead_to_the_queues_and_the_misses_do_not(server):
    load(server, {"queues": [queue("a"), queue("b")]})
    for kind, key in KEYS.items():
        bindings = [binding(kind, name, key) for name in "ab"]
        load(server, {"exchanges": [exchange(kind, kind)], "bindings": bindings})
        where = f"/api/exchanges/%2F/{kind}/route"
        answer = server.http(where, "POST", json={"routing_key": "1"}).json()
        (hop,) = answer["path"]
        matched, missed = ({row["destination"] for row in hop[k]} for k in ("matched", "missed"))
        assert sorted(matched) == answer["queues"] != [], kind
        assert (hop["match_count"], missed) == (len(matched), {"a", "b"} - matched), kind

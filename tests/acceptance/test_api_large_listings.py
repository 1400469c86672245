"""Listings that take many turns of the loop, against a sorted list."""

import contextlib
import json
import random

import pika
import pytest

from api_support import Api, Vhost, eventually, names, wait_for_close

pytestmark = pytest.mark.moonhare_only

COUNT = 3000
PADDING = {"note": "x" * 3000}  # so that a listing is more than the sockets hold


def fill(api, vhost, arguments):
    queues = [{"name": f"q{n}", "arguments": arguments(n)} for n in range(COUNT)]
    ends = {"source": "amq.topic", "destination": "q0", "destination_type": "queue"}
    bindings = [{**ends, "routing_key": f"k{n}"} for n in range(COUNT)]
    api.expect([204], "POST", f"/definitions/{vhost}", {"queues": queues, "bindings": bindings})
    return queues


def begin_listing(server, request=b"GET /api/queues"):
    peer = server.http_socket()
    peer.sendall(request + b" HTTP/1.0\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n")
    assert peer.recv(12).endswith(b" 200")
    return peer


def test_order_pages_and_filters(api, own_vhost):
    chance = random.Random(1)
    queues = fill(api, own_vhost.name, lambda _: {"rank": chance.randint(-50, 50) / 2})
    where, by_name = own_vhost.path("queues"), sorted(names(queues))
    assert names(api.get(where)) == by_name
    assert names(api.get(where, page=4, page_size=500)["items"]) == by_name[1500:2000]
    ranked = sorted(queues, key=lambda each: (each["arguments"]["rank"], each["name"]))
    assert names(api.get(where, sort="arguments.rank", columns="name")) == names(ranked)
    page = api.get(where, sort="arguments.rank", sort_reverse="true", page=2)
    assert names(page["items"]) == names(ranked)[::-1][100:200]
    page = api.get(where, page=1, name=r"^Q\d+77$", use_regex="true")
    assert (page["filtered_count"], page["total_count"]) == (29, COUNT)
    assert api.status("GET", where, params={"page": 1, "name": "(", "use_regex": "true"}) == 400
    assert api.status("GET", where, params={"page": 2**62}) == 400

    keys = sorted(f"k{n}" for n in range(COUNT))
    for listing, expected in (
        (own_vhost.path("bindings"), by_name + keys),
        (own_vhost.path("queues", "q0", "bindings"), ["q0", *keys]),
        (own_vhost.path("bindings", "e", "amq.topic", "q", "q0"), keys),
        (own_vhost.path("exchanges", "amq.topic", "bindings", "source"), keys),
    ):
        assert [each["routing_key"] for each in api.get(listing)] == expected


def steady_fields(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key comes twice in {pairs}"
    drifting = ("unused_ms", "idle_since", "rate", "recv_oct", "send_oct")
    return {key: value for key, value in pairs if key not in drifting}


def test_a_long_listing_has_the_same_rows_as_its_pages(serve, connect):
    api = Api.of(serve())
    texts = [f'"{n}\\ ế' for n in range(101)]
    rights = {"vhost": "/", "configure": "", "write": "", "read": ""}
    policy = {
        "vhost": "/",
        "pattern": "",
        "definition": {"alternate-exchange": "a", "expires": 9**9},
    }
    definitions = {
        "vhosts": [{"name": text} for text in texts],
        "users": [{"name": text, "password_hash": "", "tags": []} for text in texts],
        "permissions": [{"user": text, **rights} for text in texts],
        "policies": [{"name": text, **policy} for text in texts],
        "exchanges": [{"name": text, "vhost": "/", "type": "topic"} for text in texts],
        "global_parameters": [{"name": text, "value": {text: 1}} for text in texts],
    }
    api.expect([204], "POST", "/definitions", definitions)
    api.put("/vhosts/v", {"protected_from_deletion": True})
    for text in texts:
        channel = connect(Vhost(api, "/")).channel()
        channel.queue_declare(text, arguments={text: -1})
        channel.basic_publish("", text, b"counted")
        channel.basic_consume(text, print, consumer_tag=text)
    for kind in (*definitions, "queues", "bindings", "connections", "channels", "consumers"):
        whole, page = (
            api.expect([200], "GET", "/" + kind.replace("_", "-"), params=query).json(
                object_pairs_hook=steady_fields
            )
            for query in ({}, {"page": 1, "page_size": 500})
        )
        assert len(whole) >= len(texts) and whole[:500] == page["items"], kind


def test_slow_readers_cost_nothing_and_outlive_what_they_list(serve):
    server = serve()
    api = Api.of(server)
    api.put("/vhosts/v")
    by_name = sorted(names(fill(api, "v", lambda _: PADDING)))
    with begin_listing(server) as slow, begin_listing(server):
        begin_listing(server).close()
        server.wait_for_rest(0.005, during=0.1)
        api.delete(f"/queues/v/{by_name.pop()}")
        listed = json.loads(slow.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert names(listed) == by_name
        api.delete("/vhosts/v")
        server.stop()


def test_a_large_vhost_is_deleted_for_good_unless_it_is_protected(serve, connect):
    server = serve()
    api = Api.of(server)
    api.put("/vhosts/v", {"protected_from_deletion": True})
    fill(api, "v", lambda _: {})
    connection = connect(Vhost(api, "v"))
    connection.channel().basic_consume("q1", print)
    assert api.status("DELETE", "/vhosts/v") == 412
    assert len(api.get("/queues/v", columns="name")) == COUNT and connection.channel().is_open
    api.delete("/vhosts/v/deletion/protection")
    api.delete("/vhosts/v")
    assert wait_for_close(connection).reply_code == 320
    server.restart("kill")
    api = Api.of(server)
    assert (names(api.get("/vhosts")), api.get("/queues"), api.get("/bindings")) == (["/"], [], [])


def test_one_listing_cannot_take_more_than_all_may(serve):
    api = Api.of(serve())
    api.put("/policies/%2F/p", {"pattern": "", "definition": {"ha-note": "x" * 1_000_000}})
    queues = [{"name": f"q{n}"} for n in range(560)]
    api.expect([204], "POST", "/definitions/%2F", {"queues": queues})
    query = {"sort": "effective_policy_definition.ha-note", "columns": "name"}
    assert "512 MiB" in api.expect([503], "GET", "/queues", params=query).json()["reason"]
    assert len(api.get("/queues", columns="name")) == len(queues)


def test_answers_with_messages_are_bounded_in_sum(serve, connect):
    server = serve()
    root = Vhost(Api.of(server), "/")
    root.queue("q")
    channel = connect(root).channel()
    channel.confirm_delivery()
    # Properties count 16 times, so each answer passes 64 MiB with little more than sockets hold.
    heavy = pika.BasicProperties(headers={"note": "x" * 120_000})
    for _ in range(30):
        channel.basic_publish("", "q", b"x" * 350_000, heavy)
    look = b"GET /api/queues/%2F/q/messages?count=30"
    with contextlib.ExitStack() as readers:
        for _ in range(4):
            readers.enter_context(begin_listing(server, look))
        body = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
        root.api.expect([503], "POST", "/queues/%2F/q/get", body)
    eventually(lambda: root.api.status("GET", "/queues/%2F/q/messages?truncate=1"), 200)
    assert root.api.get("/queues/%2F/q")["messages_ready"] == 30

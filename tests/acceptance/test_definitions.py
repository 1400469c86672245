"""Importing definitions over HTTP: what RabbitMQ's versions export, and faults."""

import base64
import hashlib
import json
import threading

import pika
import pytest

from definitions_support import (
    RANGE_FILES,
    binding,
    call,
    exchange,
    export,
    load,
    many_bindings,
    names,
    parameter,
    permission,
    policy,
    queue,
    queue_limit,
    refusal,
)

pytestmark = pytest.mark.moonhare_only

LIMITED = """
local t = require("moonhare").exchange "x-pair"
function t:bind(b) if #self.bindings >= 2 then require("moonhare").refuse "two is enough" end end
function t:route() end
"""


def test_an_export_of_rabbitmq_3_0(serve):
    server = serve()
    digest = base64.b64encode(b"salt" + hashlib.md5(b"saltsecret").digest()).decode()
    value = {"pattern": "^q", "definition": {"max-length": 1, "ha-mode": "all"}, "priority": 0}
    remarks = load(
        server,
        {
            "rabbit_version": "3.0.4",
            "bindings": [{**binding("x", "q", "k", "old"), "arguments": []}],
            "users": [{"name": "ann", "password_hash": digest, "tags": "monitoring,a"}],
            "vhosts": [{"name": "old"}],
            "permissions": [permission("ann", "old")],
            "parameters": [parameter("policy", "short", value, "old")],
            "queues": [queue("q", "old", durable=True, auto_delete=False, arguments=[])],
            "exchanges": [exchange("x", "direct", "old", arguments=[])],
        },
    )
    assert len(remarks) == 1 and "'short'" in remarks[0] and "'ha-mode'" in remarks[0]
    server.restart("kill")
    url = f"amqp://ann:secret@127.0.0.1:{server.amqp_port}/old"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for body in b"dropped", b"kept":
            channel.basic_publish("x", "k", body)
        assert channel.basic_get("q")[2] == b"kept"
    (exported,) = export(server)["policies"]
    assert exported == {
        **policy("short", {"max-length": 1}, "old"),
        "apply-to": "all",
        "priority": 0,
    }


def test_later_exports(serve):
    server = serve()
    metadata = {"description": "d", "tags": ["t"], "default_queue_type": "quorum"}
    pairs = [["pattern", "^q"], ["definition", [["max-length", 3]]], ["apply-to", "queues"]]
    document = {
        "rabbitmq_version": "3.13.7",
        "users": [{"name": "u", "password_hash": "", "tags": [], "limits": {"max-channels": 2}}],
        "vhosts": [
            {"name": "a", "metadata": {**metadata, "protected_from_deletion": True}, "limits": []},
            {"name": "b", "default_queue_type": "undefined", "limits": {"max-queues": 5}},
        ],
        "global_parameters": [{"name": "internal_cluster_id", "value": "theirs"}],
        "parameters": [parameter("operator_policy", "cap", pairs, "a")],
        "exchanges": [exchange("amq.topic", "topic", "a"), exchange("", "direct", "a")],
        "queues": [
            queue("by-default", "a"),
            queue("classic", "a", type="classic", arguments={}),
            queue("module", "b", type="rabbit_quorum_queue"),
            queue("undefined", "b", arguments={"x-queue-type": "undefined"}),
        ],
        "bindings": [binding("", "classic", "classic", "a")],
    }
    assert load(server, document) == []
    found = export(server)
    assert {each["name"]: each["arguments"]["x-queue-type"] for each in found["queues"]} == {
        "by-default": "quorum",
        "classic": "classic",
        "module": "quorum",
        "undefined": "classic",
    }
    assert found["vhosts"][1]["metadata"] == document["vhosts"][0]["metadata"]
    assert found["users"][1]["limits"] == {"max-channels": 2}
    assert found["global_parameters"] == found["exchanges"] == found["bindings"] == []
    values = {each["name"]: each["value"] for each in found["parameters"]}
    assert values["limits"] == {"max-queues": 5}
    assert values["cap"]["definition"] == {"max-length": 3}


def test_what_has_no_meaning_is_named_and_stops_nothing(serve):
    server = serve()
    document = {
        "rabbit_version": "3.12.0",
        "gadgets": [{"name": "g"}],
        "vhosts": [{"name": "traced", "tracing": True, "default_queue_type": "stream"}],
        "permissions": [permission("hidden")],
        "policies": [policy("fed", {"federation-upstream-set": "all"})],
        "parameters": [
            parameter("federation-upstream", "far", {"expires": 1}),
            parameter("shovel", "newer", {"src-protocol": "amqp10"}),
        ],
        "exchanges": [exchange("link", "x-federation-upstream")],
        "queues": [
            queue("log", arguments={"x-queue-type": "stream", "x-max-age": "1D"}),
            queue("mine", exclusive=True),
            queue("q", colour="red"),
        ],
        "bindings": [
            binding("amq.topic", "log", "to-stream"),
            binding("amq.topic", "amq.gen-x"),
            binding("amq.rabbitmq.log", "q"),
            binding("amq.topic", "q"),
        ],
    }
    response = call(server, "POST", "/definitions", document)
    assert response.status_code == 204
    for name in (
        *"gadgets tracing stream hidden federation-upstream-set far newer link log".split(),
        *"mine colour to-stream amq.gen-x amq.rabbitmq.log".split(),
    ):
        assert f"'{name}'" in response.headers["Moonhare-Ignored"] and f"'{name}'" in server.log
    found = export(server)
    assert names(server, "queues") == ["q"] and found["bindings"] == [binding("amq.topic", "q")]
    assert found["policies"] == found["parameters"] == []


def test_remarks_stay_text_and_fit_a_header(serve):
    server = serve()
    streams = [queue(f"é\r\nX-Forged: {number}", type="stream") for number in range(200)]
    response = call(server, "POST", "/definitions", {"queues": streams})
    remarks = json.loads(f"[{response.headers['Moonhare-Ignored']}]")
    assert "'é\r\nX-Forged: 0'" in remarks[0] and remarks[-1] == "and more; see the log"
    assert "X-Forged" not in response.headers and "\nX-Forged" not in server.log
    assert len(load(server, {"queues": streams})) == 200


FAULTS = [
    ("users", {"name": "bad", "tags": "", "password_hash": "!"}, "user 'bad'", "base64"),
    ("vhosts", {"name": "bad", "default_queue_type": "x"}, "vhost 'bad'", "'x'"),
    ("permissions", permission("guest", read="("), "user 'guest'", "read"),
    ("permissions", permission("guest", read="[h-{username}]"), "user 'guest'", "read"),
    ("permissions", permission("nobody"), "user 'nobody'", "does not exist"),
    ("policies", policy("bad", {"mesage-ttl": 1}), "policy 'bad'", "mesage-ttl"),
    ("parameters", queue_limit("many"), "parameter 'limits'", "max-queues"),
    ("exchanges", exchange("bad", "sideways"), "exchange 'bad'", "sideways"),
    ("exchanges", exchange("bad", "x-range"), "exchange 'bad'", "needs the argument"),
    ("queues", queue("bad", "nowhere"), "queue 'bad' in vhost 'nowhere'", "does not exist"),
    ("queues", {"name": "bad"}, "queue 'bad'", "'vhost' is missing"),
    ("queues", queue("bad", arguments={"x-message-ttl": "1"}), "queue 'bad'", "x-message-ttl"),
    ("queues", queue("bad", "new", auto_delete=True, type="quorum"), "queue 'bad'", "auto-delete"),
    ("queues", queue("b" * 256), "queue 'bbb", "longer than 255"),
    ("queues", queue("bad", Durable=False), "queue 'bad'", "spelled 'durable'"),
    ("queues", "bad", "queue", "expected a JSON object"),
    ("bindings", binding("amq.direct", "absent"), "to 'absent'", "no queue 'absent'"),
    ("bindings", binding("ages", "q", "old"), "binding from 'ages'", "must look like 10-99"),
    ("bindings", binding("pair", "q", "third"), "with key 'third'", "two is enough"),
]


def test_a_fault_names_its_object_and_nothing_changes(serve):
    server = serve("scripts: [range.lua, pair.lua]", {**RANGE_FILES, "pair.lua": LIMITED})
    pair = {"exchanges": [exchange("pair", "x-pair")], "queues": [queue("first")]}
    load(server, {**pair, "bindings": [binding("pair", "first")]})
    before = export(server)
    good = {
        "users": [{"name": "guest", "password": "changed", "tags": ""}],
        "vhosts": [{"name": "new"}],
        "policies": [policy("p", {"max-length": 1})],
        "exchanges": [exchange("ages", "x-range", arguments={"header": "age"})],
        "queues": [queue("q")],
        "bindings": [binding("ages", "q", "1-2"), binding("pair", "q", "second")],
    }
    for section, item, name, cause in FAULTS:
        reason = refusal(server, {**good, section: [*good.get(section, []), item]})
        assert name in reason and cause in reason, reason
        assert export(server) == before
    assert call(server, "POST", "/definitions", good).status_code == 204


def test_the_limit_of_queues(serve):
    server = serve()
    load(server, {"queues": [queue("a"), queue("b")], "parameters": [queue_limit(1)]})
    load(server, export(server))
    assert "limit of 1 queues" in refusal(server, {"queues": [queue("c")]})
    more = [queue("c"), queue("d")]
    assert "queue 'd'" in refusal(server, {"queues": more, "parameters": [queue_limit(3)]})
    load(server, {"queues": more, "parameters": [queue_limit(4)]})
    assert names(server, "queues") == list("abcd")


def test_a_queue_that_differs_is_reported(serve):
    server = serve()
    load(server, {"queues": [queue("q", arguments={"x-max-length": 1})]})
    (remark,) = load(server, {"queues": [queue("q", arguments={"x-max-length": 2})]})
    assert "queue 'q'" in remark and "x-max-length" in remark


def test_an_import_into_one_vhost_makes_no_user(serve):
    server = serve()
    document = {"users": [{"name": "u", "tags": ""}], "queues": [queue("q", "elsewhere")]}
    (remark,) = load(server, document, "/%2F")
    assert "user 'u'" in remark
    assert names(server, "users") == ["guest"] and export(server)["queues"][0]["vhost"] == "/"


def test_only_administrators_export_and_import(serve):
    server = serve()
    user = {"name": "u", "password": "p", "tags": "monitoring,policymaker"}
    load(server, {"users": [user], "permissions": [permission("u")]})
    for where in "/definitions", "/definitions/%2F", "/all-configuration":
        for auth in None, ("u", "p"):
            assert call(server, "GET", where, auth=auth).status_code == 401
            assert call(server, "POST", where, {}, auth=auth).status_code == 401


def test_an_export_can_be_imported_whatever_clients_declare(serve):
    server = serve()
    channel = server.broker.channel()
    channel.queue_declare("q", arguments={"a\0b": 1, b"\xff": [None, {"deep": b"\xfe"}]})
    for exclusive in True, False:
        channel.queue_bind(channel.queue_declare("", exclusive=exclusive).method.queue, "amq.topic")
    whole = export(server)
    assert whole["bindings"] == [] and whole["queues"][0]["arguments"]["a?b"] == 1
    other = serve()
    assert load(other, whole) == [] and export(other) == whole


def test_an_upload(serve):
    server = serve()
    text = json.dumps({"queues": [queue("q")]})
    assert "'file'" in refusal(server, files={"other": text})
    options = {"data": {"redirect": "x"}, "files": {"file": ("d.json", text)}}
    assert call(server, "POST", "/definitions", **options).status_code == 204
    assert names(server, "queues") == ["q"]
    bare = "--b\r\nContent-Disposition: form-data; name=file; filename=d\r\n\r\n{}\r\n--b--\r\n"
    assert call(server, "POST", "/definitions", data=bare).status_code == 204


def test_a_fault_quotes_whole_characters_and_limits_must_be_an_object(serve):
    server = serve()
    reason = refusal(server, {"users": [{"name": "月" * 40, "tags": "", "limits": 5}]})
    assert f"'{'月' * 33}...': 'limits' must be an object" in reason


SAMPLE = '{\n "queues": [\n  {"name": "café", "vhost": "/"}\n ]\n}\n'


def test_files_as_people_save_them(serve):
    server = serve()
    for text in SAMPLE, "\ufeff" + SAMPLE, SAMPLE.replace("\n", "\r\n"), f"\n\n{SAMPLE}\t\n":
        assert call(server, "POST", "/definitions", data=text.encode()).status_code == 204
        assert call(server, "DELETE", "/queues/%2F/café").status_code == 204
    for text, line, cause in [
        (SAMPLE.encode("utf-16"), 1, "UTF-16"),
        (SAMPLE.encode("latin-1"), 3, "0xe9"),
        (SAMPLE.replace("queues", "Queues"), 2, "spelled 'queues'"),
        (SAMPLE.replace(" ]", ' ],\n"queues": []'), 5, "duplicate key 'queues', also on line 2"),
        (SAMPLE.replace('"/"', '"/", "name": "b"'), 3, "duplicate object key"),
        (SAMPLE.replace('"/"}', '"/"},'), 4, "comma too many"),
        (SAMPLE.replace("[\n", "[\n// mine\n"), 3, "no comments"),
        (SAMPLE.replace('"', "'"), 2, "double quotes"),
        (SAMPLE[:-5], 4, "ends here"),
        ("\n", 2, "the file is empty"),
        (f"```json\n{SAMPLE}```", 1, "Markdown"),
        (SAMPLE + SAMPLE, 6, "more text"),
        ('{"queues": {}}', 1, "must be a list"),
        ('{"queues": [{"a": ' + "[" * 200 + "]" * 200 + "}]}", 1, "nested more than"),
        ('{"queues": [{"a": "' + "x" * (5 << 20) + '"}]}', 1, "larger than 4 MiB"),
    ]:
        reason = refusal(server, data=text if isinstance(text, bytes) else text.encode())
        assert reason.startswith(f"line {line}: ") and cause in reason, reason
    assert names(server, "queues") == []


def test_numbers_with_a_point_and_tags_in_capitals(serve):
    server = serve()
    (remark,) = load(
        server,
        {
            "users": [{"name": "u", "tags": "Administrator"}],
            "queues": [queue("q", arguments={"x-message-ttl": 6e4})],
            "policies": [{**policy("p", {"max-length": 5.0}), "priority": 1.0}],
        },
    )
    assert "the tag 'Administrator' grants nothing" in remark
    text = call(server, "GET", "/definitions").text
    assert '"x-message-ttl":60000,' in text and '{"max-length":5},"priority":1}' in text


def test_a_large_import_survives_reloads_and_a_kill(serve):
    server = serve("scripts: [range.lua]", RANGE_FILES)
    document = many_bindings(5000, "ages")
    document["exchanges"] = [exchange("ages", "x-range", arguments={"header": "age"})]
    outcome = []
    importer = threading.Thread(target=lambda: outcome.append(load(server, document)))
    importer.start()
    for _ in range(8):
        assert "reloaded" in server.reload()
    importer.join()
    assert outcome == [[]]
    server.restart("kill")
    assert export(server)["bindings"] == sorted(document["bindings"], key=json.dumps)


@pytest.mark.parametrize("ending", ["hang up", "stop"])
def test_an_import_that_has_begun_is_completed(serve, ending):
    server = serve()
    body = json.dumps(many_bindings(20000)).encode()
    login = base64.b64encode(b"guest:guest").decode()
    head = f"POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\n"
    with server.http_socket() as peer:
        peer.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        server.wait_until(lambda: call(server, "GET", "/queues/%2F/q").ok, "the queue", 20)
        if ending == "stop":
            server.restart()
    if ending == "hang up":
        server.wait_for_log("imported 20001")
    assert len(export(server)["bindings"]) == 20000


def test_shovels_and_policies_that_only_rabbitmq_can_follow_stop_nothing(serve):
    def shovel(name, uri, **more):
        value = {"src-uri": uri, "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
        return {"vhost": "/", "component": "shovel", "name": name, "value": value | more}

    server = serve()
    unsupported = [
        shovel("depth", "amqps://u:hush@127.0.0.1:1?depth=3"),
        shovel("server_name_indication", "amqps://127.0.0.1:1?server_name_indication=disable"),
        shovel("verify", "amqp://127.0.0.1:1?verify=verify_none"),
        shovel("headers", "amqp://", **{"dest-publish-properties": {"headers": {"a": 1}}}),
    ]
    sharding = {"shards-per-node": 2, "routing-key": "1"}
    policy = {"vhost": "/", "name": "p", "pattern": "^s", "definition": sharding}
    remarks = load(
        server, {"parameters": [*unsupported, shovel("good", "amqp://")], "policies": [policy]}
    )
    assert len(remarks) == 6 and "hush" not in "".join(remarks) + server.log
    for each in unsupported:
        (remark,) = (remark for remark in remarks if f"shovel '{each['name']}'" in remark)
        assert each["name"] in remark.rpartition(f"shovel '{each['name']}'")[2]
        assert call(server, "PUT", "/parameters/shovel/%2F/x", each).status_code == 400
    exported = export(server)
    assert [each["name"] for each in exported["parameters"]] == ["good"]
    assert exported["policies"] == []
    assert "port" in refusal(server, {"parameters": [shovel("bad", "amqp://127.0.0.1:x")]})


def test_an_export_with_nul_in_names_can_be_imported(serve):
    first, second = serve(), serve()
    channel = pika.BlockingConnection(pika.URLParameters(first.url)).channel()
    channel.queue_declare("q\0q", durable=True, arguments={"a\0b": "c\0d"})
    channel.queue_bind("q\0q", "amq.headers", "k\0", {"h\0": {"i\0": 1}})
    channel.connection.close()
    assert load(second, export(first)) == []
    assert export(second) == export(first)

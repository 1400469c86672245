"""The limits of docs/limits.md that no other file tries: each at its value and just past it, on a
broker whose memory and CPU time the kernel caps."""

import contextlib
import json
import resource
import select
import socket
import time

import pytest
from pika.spec import Connection, Tx

from admin_support import PRELUDE, command
from api_support import Api, Vhost
from backlog import KIB, MIB, fill
from server import SANITIZED, Server
from shovel_support import Shovel
from wire import PATIENCE, method_frame

pytestmark = pytest.mark.moonhare_only

TEN_YEARS_MS = 3650 * 86_400_000
# The sanitizers reserve terabytes.
CAPS = {resource.RLIMIT_CPU: (90, 90)}
CAPS |= {} if SANITIZED else {resource.RLIMIT_DATA: (384 * MIB, 384 * MIB)}

NEST = "local t = { 1 }; for _ = 2, n do t = { t } end; "
KEEP = "moonhare.store('s'):set('k', t)"
# A name: the limit, Lua that goes as far as `n`, and the error past the limit.
IN_LUA = {
    "table-depth": (127, NEST + KEEP, "nested too deeply"),
    "table-size": (15, "local t = {}; for i = 1, n do t[i] = MIB end; " + KEEP, "may take 16 MiB"),
    "json-out": (1000, NEST + "moonhare.json.encode(t)", "more than 1000 deep"),
    "json-in": (
        1000,
        "moonhare.json.decode(('['):rep(n) .. 1 .. (']'):rep(n))",
        "more than 1000 deep",
    ),
    "pointer": (255, "moonhare.json.picker { '/' .. ('k'):rep(n) }", "at most 255 bytes"),
    "captures": (32, "local _ = ('a'):find(('()'):rep(n))", "too many captures"),
    "backtracking": (199, "local _ = MIB:find(('x?'):rep(n))", "too complex"),
    "expression": (32 * KIB, "moonhare.regex('(?x)' .. (' '):rep(n - 4))", "too long"),
    "stores": (256, "for i = 2, n do moonhare.store('s' .. i) end; moonhare.store 's'", "open 256"),
    "store-key": (65535, "moonhare.store('s'):set(('k'):rep(n), 1)", "65535 bytes"),
    "store-writes": (
        63,
        "for _ = 1, n do moonhare.store('s'):set('k', MIB) end",
        "may write at most 67108864 bytes",
    ),
    "counter-name": (100, "moonhare.counter(('c'):rep(n))", "100"),
    "columns": (
        1000,
        "local row = {}; for i = 1, n do row['c' .. i] = 1 end; out:row(row)",
        "may have 1000 columns",
    ),
    "loops": (
        100,
        "local function go(k) for _ in broker:vhosts() do "
        "if k > 1 then go(k - 1) end break end end go(n)",
        "100 loops",
    ),
    "rows": (
        10_000,
        "broker:declare_vhost 'v'; broker:api('POST', '/definitions/v', { queues = numbered(n) }); "
        "broker:api('GET', '/queues/v?columns=name')",
        "too large to be had at once",
    ),
}
SCRIPT = (
    PRELUDE
    + """local MIB = ("x"):rep(1 << 20)
local function numbered(n)
  local queues = {}
  for i = 1, n do queues[i] = { name = "row" .. i, durable = true } end
  return queues
end
moonhare.policy("defaults"):on("queue.declare", { name = "^default" }, function(queue)
  queue:default("k", MIB:sub(1, queue.arguments.size - 1))
end)
moonhare.policy("delays"):on("basic.publish", { exchange = "^amq.fanout$" }, function(message)
  message:delay(message.headers.ms)
end)
for layers = 1, 5 do
  local t = moonhare.exchange("x-" .. layers)
  function t:declare() if layers > 1 then self:build_on("x-" .. layers - 1) end end
  function t:route() end
end
"""
    + "".join(
        command(name, f"local n = options.n; {text}", "{ n = 0 }")
        for name, (_, text, _) in IN_LUA.items()
    )
    + command("count", "for i = 1, 1025 do moonhare.counter('c' .. i) end")
    + command("wait", "out:print 'begun'; broker:sleep(60000)")
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = "scripts: [a.lua]\nlimits: {script_time: 10s, memory: 256MiB}"
    folder = tmp_path_factory.mktemp("capped")
    with contextlib.closing(Server(folder, config, {"a.lua": SCRIPT}, CAPS)) as capped:
        capped.start()
        vhost = Vhost(Api.of(capped), "/")
        vhost.exchange("x-filter", "filter")
        vhost.queue("filtered")
        yield capped


@pytest.fixture
def api(server):
    yield Api.of(server)
    server.broker.expect_service()


def shovel(**changes):
    """It stays within this broker."""
    ends = {"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"}
    value = ends | {key.replace("_", "-"): each for key, each in changes.items()}
    return "PUT", "/parameters/shovel/%2F/s", {"value": value}


def queue(name, **arguments):
    return "PUT", f"/queues/%2F/{name}", {"durable": True, "arguments": arguments}


def publish(key="none", exchange="amq.direct", payload="", **properties):
    body = {"routing_key": key, "payload": payload, "payload_encoding": "string"}
    return "POST", f"/exchanges/%2F/{exchange}/publish", body | {"properties": properties}


def nested(depth):
    return {"k": nested(depth - 1) if depth > 1 else 1}


def blank_expression(size):
    return "(?x)".ljust(size)


def condition(text):
    return "POST", "/bindings/%2F/e/filter/q/filtered", {"arguments": {"x-filter": text}}


def timed(argument):
    return TEN_YEARS_MS, lambda n: queue(f"{argument}{n}", **{argument: n}), argument


# A name: the limit, the request that goes as far as `n`, and the reason past the limit.
OVER_HTTP = {
    "name": (255, lambda n: queue("q" * n), "255 bytes"),
    "routing key": (255, lambda n: publish("k" * n), "255 bytes"),
    "table depth": (128, lambda n: publish(headers=nested(n)), "128"),
    "properties": (131_052, lambda n: publish(headers={"k": "x" * (n - 13)}), "131052 bytes"),
    "expiration": (TEN_YEARS_MS, lambda n: publish(expiration=str(n)), "expiration"),
    **{name: timed(name) for name in ("x-message-ttl", "x-expires", "x-consumer-timeout")},
    "delay": (TEN_YEARS_MS, lambda n: publish("", "amq.fanout", headers={"ms": n}), "a delay must"),
    "periods": (
        1_000_000,
        lambda n: ("GET", f"/health/checks/certificate-expiration/{n}/days"),
        "a number of days",
    ),
    "priorities": (255, lambda n: queue(f"p{n}", **{"x-max-priority": n}), "x-max-priority"),
    "defaults": (64 * KIB, lambda n: queue(f"default{n}", size=n), "65536 bytes"),
    "layers": (4, lambda n: ("PUT", f"/exchanges/%2F/l{n}", {"type": f"x-{n}"}), "one too many"),
    "match": (
        2500,
        lambda n: ("POST", "/match", {"patterns": ["#"], "keys": ["k"] * n}),
        "2500",
    ),
    "parameter": (
        MIB,
        lambda n: (
            "POST",
            "/definitions",
            {"global_parameters": [{"name": "p", "value": "x" * n}]},
        ),
        "1048576 bytes",
    ),
    "expression": (
        32 * KIB,
        lambda n: (
            "PUT",
            "/permissions/%2F/guest",
            {"configure": ".*", "write": ".*", "read": blank_expression(n)},
        ),
        "32768 bytes",
    ),
    "condition": (16_384, lambda n: condition("a".ljust(n)), "longer than 16384"),
    "parentheses": (64, lambda n: condition("(" * n + "a" + ")" * n), "more than 64 deep"),
    "field": (255, lambda n: condition("a" * n), "more than 255 bytes"),
    "path": (64, lambda n: condition("body" + ".a" * n), "more than 64 steps"),
    "index": (9, lambda n: condition(f"body[{'1' * n}]"), "more than 9 digits"),
    "URIs": (64, lambda n: shovel(src_uri=["amqp://"] * n), "more than 64 URIs"),
    "URI": (8192, lambda n: shovel(src_uri="amqp://?heartbeat=".ljust(n, "0")), "8192 bytes"),
    "arguments": (64 * KIB, lambda n: shovel(src_consumer_args={"k": "x" * (n - 7)}), "65536"),
    "prefetch": (65535, lambda n: shovel(src_prefetch_count=n), "65535"),
    "reconnect-delay": (1_000_000, lambda n: shovel(reconnect_delay=n), "1000000 seconds"),
}


@pytest.mark.parametrize("name", OVER_HTTP)
def test_a_request(api, name):
    limit, request, reason = OVER_HTTP[name]
    api.expect([200, 201, 204], *request(limit))
    assert reason in api.expect([400], *request(limit + 1)).json()["reason"]


@pytest.mark.parametrize("name", IN_LUA)
def test_a_script(api, name):
    limit, _, reason = IN_LUA[name]
    assert "reason" not in api.request("POST", f"/commands/{name}", {"n": limit}).json()
    assert reason in api.request("POST", f"/commands/{name}", {"n": limit + 1}).json()["reason"]


def test_the_deepest_definitions_outlive_a_restart(serve):
    server = serve(rlimits=CAPS)
    api, value = Api.of(server), {"value": nested(127)}
    api.expect([400], "PUT", "/global-parameters/p", {"value": nested(128)})
    api.put("/global-parameters/p", value)
    api.expect([201], *queue("q", **value))
    for ending in ("kill", "stop"):
        server.restart(ending)
        assert Api.of(server).get("/global-parameters/p")["value"] == value["value"]
        assert Api.of(server).get("/queues/%2F/q")["arguments"]["value"] == value["value"]


def test_counters(serve):
    server = serve("scripts: [a.lua]\nlimits: {script_time: 10s}", {"a.lua": SCRIPT}, CAPS)
    api = Api.of(server)
    assert "1024 counters" in api.request("POST", "/commands/count", {}).json()["reason"]
    lines = server.http("/metrics").text.splitlines()
    assert sum(line.startswith("moonhare_custom_") for line in lines) == 1024


def test_commands_at_once(serve):
    api = Api.of(serve("scripts: [a.lua]", {"a.lua": SCRIPT}, CAPS))
    start = {"params": {"stream": "true"}, "stream": True}
    with contextlib.ExitStack() as runs:
        for _ in range(64):
            runs.enter_context(api.expect([200], "POST", "/commands/wait", {}, **start))
        assert "64 commands" in api.expect([503], "POST", "/commands/wait", {}).json()["reason"]


def test_a_match_that_takes_too_many_steps_counts_as_none(api, server):
    vhost = Vhost(api, "/")
    vhost.policy("(x+x+)+y|x+", {"max-length": 1})
    short, long = (vhost.queue("x" * size) for size in (5, 200))
    assert api.get(vhost.path("queues", short))["policy"]
    assert not api.get(vhost.path("queues", long)).get("policy")


def test_one_get(api, server):
    name = server.broker.queue(durable=True)
    fill(server.broker, name, range(10_001), size=16)
    assert len(Vhost(api, "/").fetch(name, 10_001)) == 10_000
    assert server.broker.depth(name) == 1


def test_the_bytes_of_one_get(api, server):
    name = server.broker.queue(durable=True)
    server.broker.wire().publish_all(1, name, [b"x" * (4 * MIB + 1)] * 18)
    assert len(Vhost(api, "/").fetch(name, 18, truncate=1)) == 16
    assert server.broker.depth(name) == 2


def test_a_transaction(serve):
    broker = serve("limits: {memory: 32MiB}", rlimits=CAPS).broker
    name, wire = broker.queue(), broker.wire()
    wire.call(1, Tx.Select(), Tx.SelectOk)
    for _ in range(15):
        wire.publish(1, "", name, b"x" * MIB)
    wire.round_trip(1)
    wire.publish(1, "", name, b"x" * MIB)
    wire.expect_close(1, 406)
    assert broker.depth(name) == 0


def test_the_body_of_a_publish(serve):
    server = serve("limits: {message_size: 2KiB}", rlimits=CAPS)
    method, where, body = publish()
    for size, status in (MIB + 3 * KIB, 200), (MIB + 3 * KIB + 1, 413):
        with server.http_socket() as peer:
            peer.sendall(
                head(method, where, size) + json.dumps(body).ljust(size).encode() * (status == 200)
            )
            assert int(peer.recv(4096)[9:12]) == status


def head(method, where, body_size):
    return (
        f"{method} /api{where} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {body_size}\r\n"
        "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n"
    ).encode()


def test_the_time_for_a_body_and_for_the_next_request(serve):
    server = serve("limits: {handshake_timeout: 1s}", rlimits=CAPS)
    with server.http_socket() as steady, server.http_socket() as slow:

        def is_cut_off(size=1):
            with contextlib.suppress(ConnectionError):
                slow.sendall(b" " * size)
                if not select.select([slow], [], [], 0)[0]:
                    return False
                assert slow.recv(4096) == b""
            return True

        for peer in steady, slow:
            peer.sendall(head("PUT", "/vhosts/v", 2 + 14 * 64 * KIB) + b"{}")
        for _ in range(14):
            time.sleep(0.1)
            steady.sendall(b" " * 64 * KIB)
            is_cut_off(4 * KIB)
        server.wait_until(is_cut_off, "the end of the slow one", PATIENCE / 2)
        assert b"".join(iter(lambda: steady.recv(4096), b"")).startswith(b"HTTP/1.1 201")


@pytest.mark.parametrize(("field", "size", "searches"), [("text", 128_000, 100), ("body", MIB, 16)])
def test_the_searching_of_like(api, field, size, searches):
    vhost = Vhost(api, "/")
    exchange, text = vhost.exchange("x-filter"), "a" * size
    content = {"payload": f'"{text}"'} if field == "body" else {"headers": {"text": text}}
    for count, status in (searches, 200), (1, 400):
        conditions = " OR ".join(f"{field} LIKE '%{count}-{n}%'" for n in range(count))
        vhost.bind(exchange, "filtered", arguments={"x-filter": conditions})
        answer = api.expect([status], *publish("", exchange, **content))
    assert "LIKE would take too long" in answer.json()["reason"]


def test_the_frames_that_a_shovel_takes(api, server):
    def start_frame(size):
        def padded_by(count):
            return method_frame(0, Connection.Start(server_properties={"k": "x" * count}))

        return padded_by(size - len(padded_by(0)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        uri = f"amqp://127.0.0.1:{listener.getsockname()[1]}"
        mover = Shovel(server).put(src_queue="a", dest_queue="b", dest_uri=uri, reconnect_delay=0)
        with listener.accept()[0] as peer:
            peer.settimeout(PATIENCE)
            peer.recv(8)
            peer.sendall(start_frame(MIB))
            assert b"PLAIN" in peer.recv(4096)
            peer.sendall(start_frame(MIB + 1)[:100])
            mover.expect_failure("not AMQP 0-9-1")
    mover.delete()


def test_an_answer_to_a_script(serve):
    script = PRELUDE + command("all", "broker:api('GET', '/definitions')")
    api = Api.of(serve("scripts: [a.lua]\nlimits: {script_memory: 1MiB}", {"a.lua": script}, CAPS))
    api.put("/global-parameters/p", {"value": "x" * 100 * KIB})
    api.expect([200], "POST", "/commands/all", {})
    api.put("/global-parameters/p", {"value": "x" * 512 * KIB})
    assert "too large" in api.request("POST", "/commands/all", {}).json()["reason"]


def test_the_lines_of_a_script(serve):
    body = "for n = 1, 21 do print('line', n) end; broker:sleep(1100); print 'last'"
    server = serve("scripts: [a.lua]", {"a.lua": PRELUDE + command("talk", body)}, CAPS)
    Api.of(server).expect([200], "POST", "/commands/talk", {})
    assert "last (1 similar lines left out)" in server.log


def test_the_delays_of_an_explained_route(api):
    vhost = Vhost(api, "/")
    arguments = {"x-delayed-type": "fanout"}
    source, sink = vhost.exchange("fanout"), vhost.queue()
    for _ in range(17):
        delayed = vhost.exchange("x-delayed-message", arguments=arguments)
        vhost.bind(source, delayed, to="e")
        vhost.bind(delayed, sink)
    body = {"properties": {"headers": {"x-delay": 1}}}
    path = api.expect([200], "POST", vhost.path("exchanges", source, "route"), body).json()["path"]
    assert sum(bool(hop["after_delay"]) for hop in path) == 16


def test_consumer_details(api, server):
    name, channel = server.broker.queue(), server.broker.channel()
    for _ in range(1001):
        channel.basic_consume(name, print)
    shown = api.get(f"/queues/%2F/{name}")
    assert (shown["consumers"], len(shown["consumer_details"])) == (1001, 1000)
    channel.close()


def test_an_explained_route(api):
    chain = [{"name": f"hop{i}", "type": "fanout"} for i in range(201)]
    links = [
        {"source": f"hop{i}", "destination": f"hop{i + 1}", "destination_type": "exchange"}
        for i in range(200)
    ]
    api.request("POST", "/definitions/%2F", {"exchanges": chain, "bindings": links})
    answer = api.expect([200], "POST", "/exchanges/%2F/hop0/route", {"routing_key": ""}).json()
    assert len(answer["path"]) == 200


def test_the_bindings_of_an_explained_route(api):
    ends = {"source": "wide", "destination": "filtered", "destination_type": "queue"}
    bindings = [ends | {"routing_key": "a", "arguments": {"n": n}} for n in range(2001)]
    exchanges = [{"name": "wide", "type": "direct"}]
    api.request("POST", "/definitions/%2F", {"exchanges": exchanges, "bindings": bindings})
    for key, shown, count in (("a", "matched", 2000), ("b", "missed", 20)):
        answer = api.request("POST", "/exchanges/%2F/wide/route", {"routing_key": key}).json()
        assert len(answer["path"][0][shown]) == count


def test_the_body_fields_of_a_filter(api):
    vhost = Vhost(api, "/")
    exchange = vhost.exchange("x-filter")
    for first in range(0, 4096, 512):
        text = " OR ".join(f"body.f{n}" for n in range(first, first + 512))
        vhost.bind(exchange, "filtered", arguments={"x-filter": text})
    where = vhost.path("bindings", "e", exchange, "q", "filtered")
    refusal = api.expect([400], "POST", where, {"arguments": {"x-filter": "body.more"}})
    assert "4096 different fields" in refusal.json()["reason"]


def test_what_an_import_ignores(api):
    foreign = [{"vhost": "/", "component": "federation-upstream", "name": "u", "value": {}}]
    answer = api.request(
        "POST", "/definitions?report=true", {"parameters": foreign * 10_001}
    ).json()
    assert (len(answer["ignored"]), answer["ignored_count"]) == (10_000, 10_001)


def test_sessions(api, server):
    def sign_in(user):
        api.http.cookies.clear()
        return api.expect([200, 204], "POST", "/session", headers=page, auth=(user, "p")).cookies

    def is_live(cookies):
        return server.http("/api/session", auth=None, headers=page, cookies=cookies).ok

    page = {"X-Requested-With": "XMLHttpRequest"}
    users = [f"user{i}" for i in range(33)]
    for user in users:
        api.put(f"/users/{user}", {"password": "p", "tags": "management"})
    first, second, third, *_ = (sign_in(users[0]) for _ in range(33))
    assert not is_live(first) and is_live(second)
    for user in users[1:32] * 32 + users[32:]:
        sign_in(user)
    assert not is_live(second) and is_live(third)

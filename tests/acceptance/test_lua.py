"""Exchange types in Lua: the API, and what happens when a script refuses or fails."""

import random
import re
import struct
import time

import pika
import pytest
from pika.exceptions import NackError, UnroutableError
from pika.spec import Basic, Confirm, Queue

from lua_scripts import (
    CONFIG,
    DELIVER_TO_ALL,
    PATIENT,
    RANGE,
    check,
    publish_refusal,
    refusal,
    routing,
    script,
)
from wire import headers_property, method_frame, sized, table


def test_the_range_example(serve):
    broker = serve(CONFIG, {"a.lua": RANGE}).broker
    ages = broker.exchange("x-range", arguments={"header": "age"})
    young, old = broker.bound_queue(ages, "0-17", "10-20"), broker.bound_queue(ages, "18-120")
    for age in (5, 15, 19, 70, 500, "19"):
        broker.publish(ages, "", str(age), headers={"age": age})
    broker.publish(ages, "", "no headers")
    assert broker.contents(young) == ["5", "15", "19"]
    assert broker.contents(old) == ["19", "70"]

    text = refusal(broker, lambda channel: channel.exchange_declare("bare", "x-range"))
    assert text == "x-range needs the argument 'header'"
    assert not broker.exchange_exists("bare")
    text = refusal(broker, lambda channel: channel.queue_bind(old, ages, "50%"))
    assert text == 'key must look like 10-99, not "50%"'
    broker.publish(ages, "", "after", headers={"age": 50})
    assert broker.contents(old) == ["after"]


def test_the_core_follows_chains_alternates_and_mandatory(serve):
    broker = serve(CONFIG, routing("return")).broker
    spare, onward = broker.exchange("fanout"), broker.exchange("fanout")
    plain = broker.exchange("x-test")
    with_spare = broker.exchange("x-test", arguments={"alternate-exchange": spare})
    broker.ch.exchange_bind(onward, with_spare)
    unrouted, routed = broker.bound_queue(spare), broker.bound_queue(onward)
    broker.publish_keys(with_spare, ["fine", "other"])
    assert (broker.contents(routed), broker.contents(unrouted)) == (["fine"], ["other"])
    with pytest.raises(UnroutableError):
        broker.publish(plain, "other", "", mandatory=True)


def test_exchanges_and_bindings_show_their_fields(serve):
    text = """
        function t:say(...) print(self.name, #self.bindings, ...) end
        function t:declare() self:say("declare", self.vhost, self.arguments.nested.list[2]) end
        function t:bind(b)
          b.own = "own-" .. b.key
          self:say("bind", b.destination_type, b.destination, b.arguments.n)
        end
        function t:unbind(b) self:say("unbind", b.own) end
        function t:route() end"""
    server = serve(CONFIG, script(text))
    broker = server.broker
    broker.exchange("x-test", "x", arguments={"nested": {"list": [1, "two"]}})
    broker.ch.exchange_declare("x", "x-test", arguments={"nested": {"list": [1, "two"]}})
    broker.bound_queue("x", "a", "a", "b", arguments={"n": 7}, name="q")
    broker.ch.exchange_bind("amq.fanout", "x", "c")
    broker.ch.queue_unbind("q", "x", "a", {"n": 7})
    broker.ch.queue_delete("q")
    broker.ch.exchange_delete("x")
    assert re.findall(r"a\.lua:\d+: x (.*)", server.log) == [
        "0 declare / two",
        "0 bind queue q 7",
        "1 bind queue q 7",
        "2 bind exchange amq.fanout nil",
        "2 unbind own-a",
        "1 unbind own-b",
        "0 unbind own-c",
    ]


def test_the_list_of_bindings_follows_random_changes_however_it_is_read(serve):
    text = """
        local ways = {
          function(list, keys) for _, b in ipairs(list) do keys[#keys + 1] = b.key end end,
          function(list, keys) for i, b in pairs(list) do keys[i] = b.key end end,
          function(list, keys) for i, b in next, list do keys[i] = b.key end end,
          function(list, keys) for i = #list, 1, -1 do keys[i] = list[i].key end end,
          function(list, keys) for i, b in ipairs { table.unpack(list) } do keys[i] = b.key end end,
        }
        function t:declare() self.alias = self.bindings end
        function t:route(message)
          local keys = {}
          ways[tonumber(message.routing_key)](self.alias, keys)
          assert(table.concat(keys, " ") == message.body, table.concat(keys, " "))
        end"""
    broker = serve(CONFIG, script(text)).broker
    exchange, queue, chance, keys = broker.exchange("x-test"), broker.queue(), random.Random(1), []
    for _ in range(400):
        key = str(chance.randrange(12))
        if key in keys:
            keys.remove(key)
            broker.ch.queue_unbind(queue, exchange, key)
        else:
            keys.append(key)
            broker.ch.queue_bind(queue, exchange, key)
        if chance.random() < 0.5:
            broker.publish(exchange, str(chance.randint(1, 5)), " ".join(keys))


def test_many_bindings_come_reload_and_go(serve):
    server = serve(PATIENT, {"a.lua": RANGE})
    broker, count = server.broker, 100_000
    exchange, queue = broker.exchange("x-range", arguments={"header": "n"}), broker.queue()
    wire = broker.wire()
    binds = (Queue.Bind(0, queue, exchange, f"{n}-{n}", nowait=True) for n in range(count))
    wire.write(*(method_frame(1, bind) for bind in binds))
    wire.round_trip(1)
    assert "reloaded" in server.reload()
    for n in (count - 1, count):
        broker.publish(exchange, "", str(n), headers={"n": n})
    assert broker.contents(queue) == [str(count - 1)]
    broker.ch.queue_delete(queue)
    with pytest.raises(UnroutableError):
        broker.publish(exchange, "", "", mandatory=True, headers={"n": 1})


@pytest.mark.parametrize(
    "damage",
    [
        "self.bindings = nil",
        "while table.remove(self.bindings) and #self.bindings > 0 do end",
        "table.insert(self.bindings, 1, 42)",
        "for i = 0, 62 do rawset(self.bindings, 1 << i, i) end",
        "pcall(setmetatable, self.bindings, { __index = error, __newindex = error })",
        "for _, b in ipairs(self.bindings) do for k in pairs(b) do b[k] = nil end end",
        "setmetatable(self, nil); t.route = nil",
    ],
)
def test_a_script_that_damages_its_tables_does_not_mislead_the_broker(serve, damage):
    text = f"""
        local last, kept
        function t:bind(binding) last = binding end
        function t:route(message)
          message:deliver(last)
          if kept then local _ = #kept, kept[99] end
          kept = self.bindings
          pcall(function() {damage} end)
        end"""
    broker = serve(CONFIG, script(text)).broker
    for _ in range(2):
        exchange = broker.exchange("x-test")
        queue = broker.bound_queue(exchange, "a", "b", "c")
        broker.publish(exchange, "", "1")
        broker.ch.queue_unbind(queue, exchange, "a")
        broker.publish(exchange, "", "2")
        broker.ch.exchange_delete(exchange)
        assert broker.contents(queue) == ["1", "2"]


def test_the_message_shows_every_property(serve):
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id"
    properties = {name: f"the {name}" for name in [*texts.split(), "cluster_id"]}
    properties |= {"delivery_mode": 2, "priority": 7, "timestamp": 1 << 40}
    properties |= {"expiration": "60000", "user_id": "guest"}
    text = 'moonhare.refuse("%q", message[message.routing_key])'
    broker = serve(CONFIG, routing(text)).broker
    broker.exchange("x-test", "x")
    broker.ch.exchange_bind("x", "amq.fanout")

    def read(name, **sent):
        return publish_refusal(broker, "amq.fanout", name, b"a\0b", pika.BasicProperties(**sent))

    for name, value in properties.items():
        assert read(name, **properties) == (f'"{value}"' if isinstance(value, str) else str(value))
        assert read(name) == "nil"
    names = ["routing_key", "exchange", "body", "size"]
    assert [read(name) for name in names] == ['"routing_key"', '"amq.fanout"', '"a\\0b"', "3"]


def test_each_message_shows_its_own_routing_key(serve):
    broker = serve(CONFIG, routing("assert(message.routing_key == message.body)")).broker
    exchange, wire, chance = broker.exchange("x-test"), broker.wire(), random.Random(1)
    keys = ["", *(str(n).ljust(n % 256, ".") for n in range(1500))]
    for key in ["", *chance.choices(keys, k=5000)]:
        wire.publish(1, exchange, key, key.encode())
    wire.round_trip(1)


HEADERS = {
    "true": b"t\1",
    "false": b"t\0",
    "-2": b"b\xfe",
    "254": b"B\xfe",
    "-3": b"s\xff\xfd",
    "65533": b"u\xff\xfd",
    "-4": b"I\xff\xff\xff\xfc",
    "4294967292": b"i\xff\xff\xff\xfc",
    "-5": b"l" + struct.pack(">q", -5),
    "6": b"L" + struct.pack(">q", 6),
    "1700000000": b"T" + struct.pack(">q", 1700000000),
    "1.5": b"f" + struct.pack(">f", 1.5),
    "2.0": b"d" + struct.pack(">d", 2),
    "-12.34": b"D\2" + struct.pack(">i", -1234),
    "text": b"S" + sized(b"text"),
    "bytes": b"x" + sized(b"bytes"),
    "a nil 3": b"A" + sized(b"S" + sized(b"a") + b"V" + b"b\3"),
    "inner": b"F" + table({"name": b"S" + sized(b"inner")}),
    "nil": b"V",
}


def test_headers_of_every_type_can_be_read_and_walked(serve):
    text = """
        local function show(v)
          if type(v) ~= "table" then return tostring(v) end
          return v.name or ("%s %s %s"):format(v[1], v[2], v[3])
        end
        local headers, count = message.headers, 0
        for name, value in pairs(headers) do
          assert(show(value) == name and show(headers[name]) == name, name)
          count = count + 1
        end
        assert(headers["nil"] == nil and headers.absent == nil and headers[1] == nil)
        assert(count == tonumber(message.body) and (next(headers) == nil) == (count == 0))"""
    broker = serve(CONFIG, routing(text)).broker
    exchange = broker.exchange("x-test")
    queue, wire = broker.bound_queue(exchange), broker.wire()
    twice = b"\x20\0" + sized(b"\x011b\1" + b"\x011b\2")
    for count, properties in {"18": headers_property(HEADERS), "0": b"\0\0", "1": twice}.items():
        wire.publish(1, exchange, "", count.encode(), properties=properties)
    broker.expect(queue, "18", "0", "1")


@pytest.mark.parametrize(
    "use",
    [
        "return old.routing_key",
        "return old_headers.n",
        "for _ in pairs(old_headers) do end",
        "old_next(old_headers)",
        "old:deliver(binding)",
        "old_deliver(old, binding)",
    ],
)
def test_a_message_is_gone_after_its_call(serve, use):
    text = f"""
        local old, old_headers, old_deliver, old_next
        local function use(binding) {use} end
        function t:bind(binding) if old then use(binding) end end
        function t:route(message)
          if old then use(self.bindings[1]) end
          old, old_headers, old_deliver = message, message.headers, message.deliver
          old_next = pairs(old_headers)
        end"""
    broker = serve(CONFIG, script(text)).broker
    exchange = broker.exchange("x-test")
    queue = broker.bound_queue(exchange)
    broker.publish(exchange, "", "", headers={"n": 1})
    expected = "a.lua:3: a message cannot be used after its call has returned"
    assert expected in publish_refusal(broker, exchange)
    assert expected in refusal(broker, lambda channel: channel.queue_bind(queue, exchange, "new"))
    assert broker.depth(queue) == 0


def test_only_a_current_binding_of_this_exchange_delivers(serve):
    text = """
        local seen = { forged = { key = "mine" }, message = true }
        function t:bind(binding)
          seen[binding.key] = binding
          if binding.key == "refused" then moonhare.refuse "no" end
        end
        function t:route(message) message:deliver(seen[message.routing_key]) end"""
    broker = serve(CONFIG, script(text)).broker
    mine, other = broker.exchange("x-test"), broker.exchange("x-test")
    queue = broker.bound_queue(mine, "mine", "unbound")
    broker.ch.queue_bind(queue, other, "foreign")
    refusal(broker, lambda channel: channel.queue_bind(queue, mine, "refused"))
    broker.publish_keys(mine, ["unbound"])
    broker.publish_keys(other, ["foreign"])
    broker.ch.queue_unbind(queue, mine, "unbound")
    for key in ("unbound", "foreign", "refused", "forged", "message", "nil"):
        assert "needs a current binding of this exchange" in publish_refusal(broker, mine, key)
    broker.publish_keys(mine, ["mine"])
    assert broker.contents(queue) == ["unbound", "foreign", "mine"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ('error "broken"', "broken"),
        ('error("bare", 0)', "bare"),
        ("error {}", "raised a table value as an error"),
        ("local _ = nil + 1", "attempt to perform arithmetic"),
        ("counter = 1", "assignment to the global 'counter'"),
        ("local _ = mesage.size", "variable 'mesage' is not declared"),
        ("local _ = message.routingkey", "message.routingkey does not exist"),
        ("message:pass()", "message:pass() needs self:build_on"),
        ('self:build_on "topic"', "self:build_on(name) is for declare"),
        ("message.headers.n = 1", "route cannot change a message"),
        ("message.deliver(self.bindings[1])", "deliver is a method"),
        ("for _ in pairs(message) do end", "cannot iterate over a message"),
        ('moonhare.exchange "x-late"', "exchange types can only be defined while"),
        ('require "late"', "require 'late' at the top of the file"),
    ],
)
def test_a_failure_costs_one_message_and_is_logged_with_its_line(serve, mistake, cause):
    server = serve(CONFIG, routing(f"message:deliver(self.bindings[1])\n\n{mistake}"))
    broker = server.broker
    queue = broker.bound_queue(broker.exchange("x-test", "x"))
    with pytest.raises(NackError):
        broker.publish("x", "", "lost")
    assert f"exchange 'x' in vhost '/': {server.folder}/a.lua:3: {cause}" in server.log
    assert publish_refusal(broker, "x").startswith(f"route failed: a.lua:3: {cause}")
    broker.publish_keys("x", ["fine"])
    assert broker.contents(queue) == ["fine"]


def test_failures_of_declare_bind_and_unbind(serve):
    text = f"""function t:declare() assert(self.name ~= "bad") end
        function t:bind(binding) assert(binding.key ~= "bad") end
        function t:unbind() error "stays?" end
        function t:route(message) {DELIVER_TO_ALL} end"""
    server = serve(CONFIG, script(text))
    broker = server.broker
    assert "a.lua:1:" in refusal(broker, lambda channel: channel.exchange_declare("bad", "x-test"))
    exchange = broker.exchange("x-test")
    queue = broker.bound_queue(exchange, "good")
    assert "a.lua:2:" in refusal(broker, lambda channel: channel.queue_bind(queue, exchange, "bad"))
    broker.ch.queue_unbind(queue, exchange, "good")
    assert re.search(r"unbind failed .*a\.lua:3: stays\?", server.log)
    with pytest.raises(UnroutableError):
        broker.publish(exchange, "", "", mandatory=True)


@pytest.mark.parametrize(
    "attempt",
    [
        'moonhare.refuse "100% no"',
        'pcall(moonhare.refuse, "%d%% %s", 100, "no"); print "went on"',
        'return pcall(moonhare.refuse, "100% no")',
        'xpcall(moonhare.refuse, function() print "went on" end, "100% no")',
        'local _ <close> = setmetatable({}, { __close = error }); moonhare.refuse "100% no"',
    ],
)
def test_a_refusal_cannot_be_taken_back(serve, attempt):
    server = serve(CONFIG, routing(f"message:deliver(self.bindings[1]); {attempt}"))
    broker = server.broker
    exchange = broker.exchange("x-test")
    queue = broker.bound_queue(exchange)
    assert publish_refusal(broker, exchange) == "100% no"
    with pytest.raises(NackError):
        broker.publish(exchange, "", "")
    broker.publish_keys(exchange, ["fine"])
    assert broker.contents(queue) == ["fine"]
    assert "a.lua:" not in server.log


def test_log_lines_are_escaped_and_their_rate_is_bounded(serve):
    text = """moonhare.log.warning("key %s", message.routing_key); moonhare.log.error "100%"
        for _ = 1, 100 do print "chatter" end; error "broken" """
    server = serve(CONFIG, routing(text))
    exchange, wire = server.broker.exchange("x-test"), server.broker.wire()
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    began = time.time()
    for _ in range(500):
        wire.publish(1, exchange, "a\nforged", b"")
        wire.expect(1, Basic.Nack)
    most = 20 * (int(time.time() - began) + 3)
    assert "warning a.lua:1: key a\\x0aforged\n" in server.log
    assert "error a.lua:1: 100%\n" in server.log
    assert 0 < server.log.count("chatter") <= most
    assert 0 < server.log.count("broken") <= most


def test_options_time_and_modules(tmp_path):
    files = {
        "a.lua": """local moonhare, keys = require "moonhare", require "lib.keys"
            assert(keys == require "lib.keys" and require "quiet" == true)
            local options = moonhare.options
            print(keys.name, options.limit + 1, options.on, options.list[2], moonhare.now())""",
        "b.lua": 'assert(next(require("moonhare").options) == nil and not require("lib.keys").old)',
        "lib/keys.lua": "return { name = ... }",
        "quiet.lua": "",
    }
    files["a.lua"] += "\nkeys.old = true"
    config = "scripts: [{file: a.lua, options: {limit: 5, on: true, list: [x, y]}}, b.lua]"
    began = time.time()
    status, output = check(tmp_path, files, config)
    assert status == 0, output
    now = int(re.search(r"a\.lua:4: lib\.keys 6 true y (\d+)", output)[1]) / 1000
    assert began - 0.001 <= now <= time.time()


@pytest.mark.parametrize("start", ["--", "\ufeff--", "#!/usr/bin/lua", "\ufeff#!" + "x" * 9000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_load_as_editors_save_them(tmp_path, start, newline):
    files = {"a.lua": f'{start}\n\nrequire "b"\nprint "a"', "b.lua": f'{start}\nprint "b"\n'}
    status, output = check(tmp_path, {name: t.replace("\n", newline) for name, t in files.items()})
    assert status == 0 and "a.lua:4: a" in output and "b.lua:2: b" in output


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "cannot read a.lua: No such file"),
        ({"a.lua/inside": ""}, "not a regular file"),
        ({"a.lua": b"\x1bLuaT\0\x19\x93\r\n\x1a\n"}, "it is bytecode"),
        ({"a.lua": "print 'a'".encode("utf-16")}, "it is UTF-16"),
        (script("\nlocal = 1"), "a.lua:2: <name> expected"),
        (script("\nerror 'early'"), "a.lua:2: early"),
        (script("\nmoonhare.refuse 'not today'"), "a.lua:2: not today"),
        (script("\nfunction helper() end"), "a.lua:2: assignment to the global 'helper'"),
        (script(""), "a.lua:1: exchange type 'x-test' needs a function as its 'route'"),
        (routing("", "t.bind = 1"), "needs a function as its 'bind', not number"),
        (
            script("\nmoonhare.exchange 'x-test'"),
            "a.lua:2: exchange type 'x-test' is defined twice",
        ),
        (script("\nmoonhare.exchange ''"), "a name has 1 to 255 bytes"),
        (script("\nrequire 'b'"), "a.lua:2: cannot read b.lua"),
        (script("\nrequire '../b'"), "a.lua:2: '../b' is not the name of a module"),
        (script("require 'b'") | {"b.lua": "\n\n)"}, "b.lua:3: unexpected symbol"),
        (script("require 'b'") | {"b.lua": "require 'b'"}, "b.lua:1: module 'b' requires itself"),
        *(
            (script(f"\nlocal _ = moonhare.{name}"), f"a.lua:2: moonhare.{name} does not exist")
            for name in ("yaml", "json.parse", "log.debug")
        ),
    ],
)
def test_a_file_that_cannot_load_names_the_cause(tmp_path, files, cause):
    status, output = check(tmp_path, files)
    assert status == 1 and cause in output, output

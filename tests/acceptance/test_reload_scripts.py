"""Reloading scripts: all of the new version or all of the old, and no harm to traffic."""

import json
import os
import re
import subprocess
import threading
import time
from pathlib import Path

import pytest

from broker import eventually
from compiler import load_generator, plugin_of
from lua_scripts import CONFIG, DELIVER_TO_ALL, refusal, script

TWO_SCRIPTS = "scripts: [a.lua, b.lua]\n"


def by_version(version, name="x-test", rest=""):
    """A type that delivers to the bindings whose key is its version."""
    return f"""local moonhare = require "moonhare"
        local t = moonhare.exchange "{name}"
        {rest}
        function t:route(message)
          for _, binding in ipairs(self.bindings) do
            if binding.key == "{version}" then message:deliver(binding) end
          end
        end"""


def test_a_reload_swaps_the_code_under_a_connected_consumer(serve):
    server = serve(CONFIG, {"a.lua": by_version(1)})
    broker = server.broker
    exchange = broker.exchange("x-test")
    old, new = (broker.consume(broker.bound_queue(exchange, key)) for key in "12")
    broker.publish(exchange, "", "before")
    server.write("a.lua", by_version(2))
    assert "reloaded" in server.reload()
    broker.publish(exchange, "", "after")
    old.expect("before")
    new.expect("after")


def test_a_reload_reads_modules_and_options_again(serve):
    files = script('print(require "b", moonhare.options.n) function t:route() end')
    config = "scripts: [{file: a.lua, options: {n: %d}}]"
    server = serve(config % 1, files | {"b.lua": "return 'old'"})
    assert "old 1" in server.log
    server.write("b.lua", "return 'new'")
    server.write("moonhare.yaml", config % 2)
    assert "new 2" in server.reload()


def test_types_can_come_and_go(serve):
    server = serve(CONFIG, {"a.lua": by_version(1), "b.lua": by_version(1, "x-other")})
    server.write("moonhare.yaml", "scripts: [b.lua]")
    assert "reloaded" in server.reload()
    server.broker.ch.exchange_delete(server.broker.exchange("x-other"))
    assert "x-test" in refusal(server.broker, lambda ch: ch.exchange_declare("x", "x-test"))
    server.write("moonhare.yaml", "")
    assert "reloaded" in server.reload()
    server.write("moonhare.yaml", CONFIG)
    assert "reloaded" in server.reload()
    server.broker.exchange("x-test")


def test_the_replay_keeps_the_order_of_creation_and_does_not_unbind(serve):
    text = f"""function t:declare() print("saw", self.arguments.word) end
        function t:bind(binding) print("saw", binding.key) end
        function t:unbind(binding) print("saw", "unbind") end
        function t:route(message) {DELIVER_TO_ALL} end"""
    server = serve(CONFIG, script(text))
    broker = server.broker
    exchange = broker.exchange("x-test", arguments={"word": "declare"})
    first, second = broker.bound_queue(exchange, "m", "z"), broker.bound_queue(exchange, "a")
    broker.ch.queue_unbind(first, exchange, "m")
    broker.ch.queue_bind(first, exchange, "m")
    server.write("a.lua", script(text + " -- edited")["a.lua"])
    assert re.findall(r"saw (\w+)", server.reload()) == ["declare", "z", "a", "m"]
    broker.ch.queue_unbind(second, exchange, "a")
    broker.publish_keys(exchange, ["one"])
    assert (broker.contents(first), broker.contents(second)) == (["one"], [])


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (by_version(2, rest="local = 1"), r"b\.lua:3: <name> expected"),
        (by_version(2, rest="error 'early'"), r"b\.lua:3: early"),
        (by_version(2, rest="function t:declare() error 'no' end"), r"b\.lua:3: no"),
        (
            by_version(
                2, rest="function t:bind(b) if b.key == '2' then moonhare.refuse 'no' end end"
            ),
            r"b\.lua:3: no",
        ),
        (by_version(2, rest="function t:bind() ('a'):rep(1 << 30) end"), r"b\.lua:3: not enough"),
        (by_version(2, "x-renamed"), "'x-test' would be gone"),
        (by_version(2, "x-first"), "x-first"),
        (by_version(2, "topic"), "topic"),
    ],
    ids=["syntax", "load", "declare", "refused", "memory", "dropped", "twice", "built-in"],
)
def test_a_reload_that_fails_changes_nothing(serve, broken, cause):
    server = serve(TWO_SCRIPTS, {"a.lua": by_version(1, "x-first"), "b.lua": by_version(1)})
    broker, old, new = server.broker, server.broker.queue(), server.broker.queue()
    for kind in ("x-first", "x-test"):
        broker.exchange(kind, kind)
        broker.ch.queue_bind(old, kind, "1")
        broker.ch.queue_bind(new, kind, "2")

    def reload_and_publish(second_script):
        server.write("b.lua", second_script)
        logged = server.reload()
        for kind in ("x-first", "x-test"):
            broker.publish(kind, "", kind)
        return logged, broker.contents(old), broker.contents(new)

    server.write("a.lua", by_version(2, "x-first"))
    logged, *contents = reload_and_publish(broken)
    assert "reload failed" in logged and re.search(cause, server.log)
    assert contents == [["x-first", "x-test"], []]
    assert reload_and_publish(by_version(2))[1:] == ([], ["x-first", "x-test"])


def test_no_message_meets_two_versions(serve):
    """Only a message that both exchanges route by the same version reaches the queue."""
    server = serve(TWO_SCRIPTS, {"a.lua": by_version(0, "x-first"), "b.lua": by_version(0)})
    broker, queue = server.broker, server.broker.queue()
    first = broker.exchange("x-first")
    for version in "01":
        second = broker.exchange("x-test")
        broker.ch.exchange_bind(second, first, version)
        broker.ch.queue_bind(queue, second, version)

    def reload_often():
        for n in range(1, 31):
            server.write("a.lua", by_version(n % 2, "x-first"))
            server.write("b.lua", by_version(n % 2))
            server.reload()

    reloader, wire, sent = threading.Thread(target=reload_often), broker.wire(), 0
    reloader.start()
    while reloader.is_alive():
        wire.publish(1, first, "", b"")
        sent += 1
    eventually(lambda: broker.depth(queue), sent)
    assert server.log.count("reloaded") == 30


LOOKUP = """function t:declare() self.by_key = {} end
    function t:bind(binding) self.by_key[binding.key] = binding end
    function t:route(message)
      if not self.used then self.used = true; print("Lua @00000 routes") end
      message:deliver(self.by_key[message.routing_key])
    end
    local seen = moonhare.store "seen"
    moonhare.policy("stamp"):on("basic.publish", function(message)
      message.headers["@00000"] = seen:increment "count"
    end)
    moonhare.every(5, function() seen:delete "count" end)"""
LOOKUP_IN_C = """#include <moonhare/plugin.h>
    static const mh_host *mh;
    static bool used;
    static bool route(mh_call *call, const mh_exchange *e, const mh_message *m, mh_bytes key) {
        size_t count = 0;
        const mh_binding *const *bindings = mh->bindings(call, &count);
        if (!used)
            mh->log(call, MH_INFO, "C @00000 routes");
        used = true;
        while (count-- > 0)
            if (mh_equal(bindings[count]->key, key))
                mh->deliver(call, bindings[count]);
        return true;
    }
    static bool load(mh_call *call, const mh_host *host) {
        mh = host;
        mh_exchange_type type = {.size = sizeof type, .name = "x-c", .route = route};
        return mh->add_exchange_type(call, &type);
    }
    MH_PLUGIN(load, NULL);"""
RELOADS = int(os.environ.get("MOONHARE_RELOADS", "100"))


@pytest.mark.time_limit(120 + RELOADS)
def test_reloads_under_full_load_lose_double_and_reorder_nothing(serve, tmp_path):
    """Every version of both types must route some of the messages; the generators run as often as
    that takes."""
    load = load_generator(tmp_path, "-O2")
    first = {"a.lua": script(LOOKUP)["a.lua"].encode(), "a.so": plugin_of(LOOKUP_IN_C)}
    server = serve(CONFIG + "plugins: [a.so]", first)
    options = f"port={server.amqp_port} style=direct queues=50 confirm=1000 millis=1000"

    def generate(kind):
        command = [load, *options.split(), f"type={kind}", f"name={kind}"]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    def has_routed(version):
        log = server.log
        return all(f"{language} @{version:05} routes" in log for language in ("Lua", "C"))

    version = 0
    while version < RELOADS:
        with generate("x-test") as for_lua, generate("x-c") as for_c:
            while version < RELOADS and for_lua.poll() is None and for_c.poll() is None:
                if not has_routed(version):
                    time.sleep(0.001)
                    continue
                version += 1
                for name, content in first.items():
                    server.write(name, content.replace(b"@00000", b"@%05d" % version))
                assert re.search(r"reloaded .*changed \S*a.so, \S*a.lua", server.reload())
            assert all(json.loads(each.stdout.read())["count"] > 0 for each in (for_lua, for_c))
        assert for_lua.returncode == for_c.returncode == 0
    mapped = Path(f"/proc/{server.pid}/maps").read_text()
    assert mapped.count("memfd") < 20 and len(os.listdir(f"/proc/{server.pid}/fd")) < 50

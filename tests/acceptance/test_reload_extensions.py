"""Extensions in the configuration: their names and order, what a reload keeps, and its report."""

import json
import signal

import pytest

from lua_scripts import DELIVER_TO_ALL, check, refusal
from server import ROOT

HEAD = 'local moonhare = require "moonhare"\n'
TYPE = HEAD + f'local t = moonhare.exchange "%s" function t:route(message) {DELIVER_TO_ALL} end'
POLICY = HEAD + 'moonhare.policy("%s"):on("basic.publish", function() end)'
COMMAND = HEAD + 'moonhare.command("%s").run = function() end'
STAMP = f"""{HEAD} local count = 0
    moonhare.policy(moonhare.options.name):on("basic.publish", function(message)
      count = count + 1
      message.headers.seen = (message.headers.seen or "") .. moonhare.options.name .. count
    end)
    moonhare.on("start", function() print("started", moonhare.options.name) end)"""
FORBID = (
    f"""{HEAD} moonhare.policy("forbid"):on("%s", function() moonhare.refuse "forbidden" end)"""
)


def reload(server, config=None):
    if config is not None:
        server.write("moonhare.yaml", config)
    answer = server.http("/api/reload", "POST")
    return json.loads(answer.text.replace(f"{server.folder}/", ""))


def stamps(*names):
    return json.dumps({"scripts": [{"file": f"{n}.lua", "options": {"name": n}} for n in names]})


@pytest.mark.parametrize(
    ("text", "noun"), [(TYPE, "exchange type"), (POLICY, "policy"), (COMMAND, "command")]
)
def test_a_name_that_is_taken_is_refused_with_both_files(tmp_path, text, noun):
    files = {"a.lua": text % "x-same", "b.lua": text % "x-same"}
    status, output = check(tmp_path, files, "scripts:\n- a.lua\n- b.lua")
    assert status == 1
    assert f":3: {tmp_path}/b.lua defines the {noun} 'x-same', which is also defined by" in output
    assert f"{tmp_path}/a.lua" in output


def test_unchanged_scripts_go_on_and_hooks_run_as_listed(serve):
    server = serve(stamps("a", "b"), dict.fromkeys(["a.lua", "b.lua", "c.lua"], STAMP))
    broker, queue = server.broker, server.broker.queue()

    def seen():
        broker.publish("", queue, "")
        return broker.drain(queue)[0].headers["seen"]

    assert seen() == "a1b1"
    server.write("a.lua", STAMP)
    assert reload(server)["summary"] == "nothing changed" and seen() == "a2b2"
    assert "order of hooks" in reload(server, stamps("b", "a"))["summary"] and seen() == "b3a3"
    server.write("b.lua", STAMP + " -- edited")
    assert reload(server, stamps("c", "b"))["extensions"] == {
        "added": ["c.lua"],
        "changed": ["b.lua"],
        "removed": ["a.lua"],
        "unchanged": [],
    }
    assert seen() == "c1b1"
    answer = reload(server, stamps("c")[:-1] + ', "limits": {"script_time": "1s"}}')
    assert answer["summary"] == "changed c.lua; removed b.lua; changed limits.script_time"
    assert answer["settings"] == ["limits.script_time"] and seen() == "c1"
    assert server.log.count("started") == 2


def test_a_shipped_type_is_there_until_ones_own_takes_its_place(serve):
    server = serve("", {"a.lua": TYPE % "x-rtopic"})
    broker = server.broker
    exchange = broker.exchange("x-rtopic", durable=True)
    queue = broker.bound_queue(exchange, "eu.paris", durable=True)

    def routed():
        server.broker.publish_keys(exchange, ["eu.*", "us.#"])
        return server.broker.contents(queue)

    assert routed() == ["eu.*"]
    server.reconfigure("scripts: [a.lua]")
    assert routed() == ["eu.*", "us.#"]
    server.reconfigure("")
    assert routed() == ["eu.*"]
    server.restart("kill")
    assert routed() == ["eu.*"]


def test_each_shipped_policy_is_known_by_name(tmp_path):
    paths = (ROOT / "lua/policies").glob("*.lua")
    names = sorted(path.name for path in paths if not path.name.endswith("_test.lua"))
    known = ", ".join(name.removesuffix(".lua") for name in names) or "none"
    for item in ("nothing", "{name: nothing, options: {a: 1}}"):
        status, output = check(tmp_path, {}, f"scripts: [{item}]")
        assert status == 1 and f"is named 'nothing' (there are: {known})" in output
    assert check(tmp_path, {"nothing": ""}, "scripts: [nothing]")[0] == 0


def topology(binding_count):
    binding = {"vhost": "/", "source": "e", "destination": "q", "destination_type": "queue"}
    return json.dumps(
        {
            "exchanges": [{"vhost": "/", "name": "e", "type": "direct"}],
            "queues": [{"vhost": "/", "name": "q"}],
            "bindings": [binding | {"routing_key": str(n)} for n in range(binding_count)],
        }
    )


@pytest.mark.parametrize("binding_count", [1, 5000])
@pytest.mark.parametrize("event", ["exchange.declare", "queue.declare", "queue.bind"])
def test_definitions_are_rehearsed_under_the_new_hooks(serve, event, binding_count):
    server = serve("", {"a.lua": FORBID % event, "d.json": topology(binding_count)})
    config = "scripts: [a.lua]\ndefinitions: d.json"
    assert "forbidden" in reload(server, config)["reason"]
    assert "forbidden" in server.run("check").stderr
    broker = server.broker
    assert not broker.exchange_exists("e") and not broker.queue_exists("q")
    broker.bound_queue(broker.exchange("direct"), "the old hooks are in use")

    assert reload(server, "scripts: [a.lua]")["status"] == "ok"
    assert "forbidden" in refusal(
        broker,
        lambda channel: (
            channel.exchange_declare("x"),
            channel.queue_bind(channel.queue_declare("").method.queue, "x"),
        ),
    )
    assert reload(server, "definitions: d.json")["definitions"] == "changed"
    broker = server.restart("kill")
    broker.publish("e", str(binding_count - 1), "last")
    assert broker.contents("q") == ["last"]


def test_a_stop_leaves_no_definitions_half_applied(serve):
    server = serve("", {"d.json": topology(20000)})
    broker = server.broker
    server.write("moonhare.yaml", "definitions: d.json")
    server.process.send_signal(signal.SIGHUP)
    server.wait_until(lambda: broker.queue_exists("q"), "the first of the definitions")
    server.stop()
    server.write("moonhare.yaml", "")
    server.start()
    server.broker.publish("e", "19999", "last")
    assert server.broker.contents("q") == ["last"]


def test_a_reload_without_changes_calls_no_script(serve):
    text = TYPE % "x-test" + " function t:bind() print 'bound' end"
    files = {"a.lua": text, "d.json": topology(3).replace("direct", "x-test")}
    server = serve("scripts: [a.lua]\ndefinitions: d.json", files)
    assert "bound" in server.log
    logged = server.reload()
    assert "nothing changed" in logged and "bound" not in logged


def test_a_stop_during_the_rehearsal_leaves_nothing(serve):
    text = TYPE % "x-test" + " function t:declare() print 'rehearsing' end"
    server = serve("", {"a.lua": text, "d.json": topology(20000).replace("direct", "x-test")})
    server.write("moonhare.yaml", "scripts: [a.lua]\ndefinitions: d.json")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("rehearsing")
    server.stop()
    was_in_time = "reloaded" in server.log
    server.write("moonhare.yaml", "")
    server.start()
    assert server.broker.queue_exists("q") == was_in_time


def test_a_request_during_a_reload_gets_the_next_one(serve):
    server = serve("", {"a.lua": "print 'loading'", "d.json": topology(20000)})
    server.write("moonhare.yaml", "scripts: [a.lua]\ndefinitions: d.json")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("loading")
    assert reload(server, "")["summary"] == "removed a.lua"
    assert server.broker.queue_exists("q")

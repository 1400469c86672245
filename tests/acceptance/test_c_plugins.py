"""C plugins: every function of the ABI's first version, the examples, errors and reloads."""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pika
import pytest
from pika.exceptions import AMQPConnectionError, NackError, UnroutableError

from api_support import Api
from broker import bodies, channel_error, eventually, get
from compiler import load_generator, plugin_of
from lua_scripts import publish_refusal, refusal
from server import BUILD, MOONHARECTL, ROOT, run
from wire import publish_frames

FROZEN = ROOT / "tests/abi/v1"
EVERYTHING = (ROOT / "tests/abi/everything.c").read_text()
CONFIG = "plugins: [all.so]"
DOCS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/c-plugins.md").read_text(), re.S))


def build(source, *flags):
    """Against version 1 of the header."""
    return plugin_of(source, *flags, include=FROZEN)


@pytest.fixture
def server(serve):
    return serve(CONFIG, {"all.so": build(EVERYTHING)})


@pytest.fixture
def broker(server):
    return server.broker


def command(server, name="all", /, **options):
    return Api.of(server).request("POST", f"/commands/{name}", options).json()


def report(server):
    return command(server)["output"][0]


def statistics(server):
    return next(s for s in Api.of(server).get("/scripts") if s["file"].endswith("all.so"))


def hooked_pair(broker, **options):
    exchange = broker.exchange("fanout", "in", durable=True)
    return exchange, broker.bound_queue(exchange, durable=True, **options)


class TestHeader:
    def test_the_test_plugin_calls_every_function(self):
        table = (FROZEN / "moonhare/plugin.h").read_text().split("struct mh_host {")[1]
        functions = set(re.findall(r"\(\*(\w+)\)\(", table.split("} mh_host")[0]))
        assert len(functions) > 50
        assert functions == set(re.findall(r"mh->(\w+)\(", EVERYTHING))

    def test_todays_header_compiles_old_plugins_as_strict_c99(self):
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
        subprocess.run(
            ["cc", *flags, f"-I{ROOT}/include", ROOT / "tests/abi/everything.c"], check=True
        )

    @pytest.mark.parametrize(
        "compiler", ["cc", "c++ -std=c++11 -pedantic -fvisibility=hidden -xc++"]
    )
    def test_the_tutorial(self, serve, tmp_path, compiler):
        if subprocess.run(f"command -v {compiler.split()[0]}", shell=True).returncode:
            pytest.skip("needs a C++ compiler")
        (tmp_path / "geo.c").write_text(DOCS["c"])
        environment = {**os.environ, "PKG_CONFIG_PATH": str(BUILD)}
        line = DOCS["sh"].replace("cc", compiler, 1)
        subprocess.run(line, shell=True, cwd=tmp_path, env=environment, check=True)
        broker = serve(DOCS["yaml"], {"geo.so": (tmp_path / "geo.so").read_bytes()}).broker
        exchange = broker.exchange("x-geo")
        north, south = (broker.bound_queue(exchange, key) for key in ("north", "south"))
        for latitude in 21, Decimal("-33.9"), "none":
            broker.publish(exchange, "", str(latitude), headers={"latitude": latitude})
        assert (broker.contents(north), broker.contents(south)) == (["21"], ["-33.9"])
        assert "'up' is neither" in refusal(broker, lambda ch: ch.queue_bind(north, exchange, "up"))


class TestTypes:
    def test_refusals_and_failures_deliver_nothing(self, server, broker):
        exchange = broker.exchange("x-all")
        queue = broker.bound_queue(exchange)
        for key in "refuse", "false", "pass", "fail":
            with pytest.raises(NackError):
                broker.publish(exchange, key, key)
        with channel_error(406, broker.channel()) as ch:
            ch.basic_publish(exchange, "refuse", b"")
        broker.publish(exchange, "fine", "fine")
        assert broker.contents(queue) == ["fine"]
        for cause in "returned false without", "needs a `build_on`", "all.so: broken 7":
            assert cause in server.log
        seen = statistics(server)
        assert (seen["language"], seen["refusals"], seen["failures"]) == ("c", 2, 3)
        assert publish_refusal(broker, exchange, "fail") == "all.so: broken 7"
        assert seen["calls"] > 8 and seen["last_error"].endswith("all.so: broken 7")
        assert "moonhare_custom_seen_total 7\n" in server.http("/metrics").text

    def test_refused_declarations_and_bindings_leave_nothing(self, server, broker):
        def declare(**arguments):
            return refusal(
                broker, lambda ch: ch.exchange_declare("e", "x-all", arguments=arguments)
            )

        assert declare(refuse=True) == "no e in /"
        assert "'nothing', which is unknown" in declare(base="nothing")
        assert "needs the name of a type" in declare(base="")
        exchange, queue = broker.exchange("x-all"), broker.queue("q")
        broker.publish(exchange, "store", "history")
        assert refusal(broker, lambda ch: ch.queue_bind(queue, exchange, "refuse")) == "not to q"
        misuse = refusal(broker, lambda ch: ch.queue_bind(queue, exchange, "misuse"))
        assert misuse.endswith("`drop` is not for this callback")
        broker.publish(exchange, "", "live")
        assert (broker.contents(queue), report(server)["bound"]) == ([], None)

    def test_bindings_stay_in_order(self, server, broker):
        exchange = broker.exchange("x-all")
        queues = [broker.bound_queue(exchange, "k") for _ in range(9)]
        for gone, first in ([0], 1), ([2, 3, 8, 4, 5], 1), ([1], 6):
            for index in gone:
                broker.ch.queue_unbind(queues[index], exchange, "k")
            broker.publish(exchange, "first", "m")
            assert [q for q in queues if broker.contents(q)] == [queues[first]]
        assert server.log.count("all.so: unbound k") == 7

    def test_delay_drop_and_building_on_another_type(self, broker):
        exchange = broker.exchange("x-all", arguments={"base": "topic"})
        queue = broker.bound_queue(exchange, "a.*", "delay", "drop")
        began = time.monotonic()
        for key in "a.b", "drop", "delay":
            broker.publish(exchange, key, key, mandatory=True)
        with pytest.raises(UnroutableError):
            broker.publish(exchange, "b", "b", mandatory=True)
        eventually(lambda: broker.depth(queue), 2)
        assert time.monotonic() - began >= 0.1
        assert broker.expect(queue, "a.b", "delay")[1].headers == {"waited": True}
        broker.publish(exchange, "b", "copy", headers={"CC": ["a.c"]})
        assert broker.contents(queue) == ["copy"]

    def test_kept_messages_over_a_reload_and_a_kill(self, server, broker):
        exchange = broker.exchange("x-all", durable=True)
        early = broker.bound_queue(exchange, durable=True)
        for body in "abc":
            broker.publish(exchange, "store", body)
        broker.publish(exchange, "keep", "d")
        late = broker.expect(broker.bound_queue(exchange, "last"), "b", "c", "d")
        assert [m.headers for m in late] == [{"stored": True}] * 2 + [{}]
        server.write("all.so", build(EVERYTHING, "-DVERSION=1"))
        assert "reloaded" in server.reload()
        assert broker.contents(early) == list("abcd")
        assert (report(server)["bound"], report(server)["loads"]) == (2, None)
        assert "unbound" not in server.log
        broker = server.restart("kill")
        broker.expect(broker.bound_queue(exchange, "last"), "b", "c")
        assert broker.contents(early) == []


class TestHooks:
    def test_each_event_is_filtered_and_described(self, server, broker):
        queue, n = broker.queue("hooked.short"), {"n": 5}
        broker.fill(queue, *"abc")
        assert broker.contents(broker.queue("hooked.short")) == ["b", "c"]  # by its default
        broker.ch.queue_bind(queue, broker.exchange("direct"))
        broker.ch.queue_bind(broker.queue(), "amq.direct")
        attempts = {
            "1|hooked||||topic||5|0|010110": lambda ch: ch.exchange_declare(
                "hooked", "topic", durable=True, auto_delete=True, internal=True, arguments=n
            ),
            "2|amq.match||amq.topic|k|||5|0|000000": lambda ch: ch.exchange_bind(
                "amq.topic", "amq.match", "k", n
            ),
            "3||hooked|||||5|0|001000": lambda ch: ch.queue_declare(
                "hooked", exclusive=True, arguments=n
            ),
            f"4|amq.topic|{queue}|{queue}|k|||5|0|000000": lambda ch: ch.queue_bind(
                queue, "amq.topic", "k", n
            ),
            f"5||{queue}||||tag|5|3|000000": lambda ch: (
                ch.basic_qos(prefetch_count=3),
                ch.basic_consume(queue, print, consumer_tag="tag", arguments=n),
            ),
        }
        for expected, action in attempts.items():
            assert refusal(broker, action) == expected.replace("|", "|guest|/|127.0.0.1|", 1)
        Api.of(server).put("/vhosts/hooked")
        with pytest.raises(AMQPConnectionError, match=r"403.*0\|guest\|hooked\|"):
            pika.BlockingConnection(pika.URLParameters(server.url.replace("%2F", "hooked")))

    def test_values_have_their_kinds(self, server, broker):
        exchange, _ = hooked_pair(broker)
        nested = {"t": True, "i": -3, "d": Decimal("1.25"), "s": "é", "x": b"raw", "v": None}
        headers = {"when": datetime(1970, 1, 2), "list": [1 << 40, nested]}
        broker.publish(exchange, "show", "", headers=headers)
        assert re.findall(r"all\.so: (\w+=.*)", server.log) == [
            *("headers=7/0/0/", "when=4/86400/0/", "list=8/0/0/"),
            *("item=2/1099511627776/1.09951e+12/", "item=7/0/0/", "t=1/1/0/", "i=2/-3/-3/"),
            *("d=3/0/1.25/", "s=5/0/0/é", "x=6/0/0/raw", "v=0/0/0/"),
        ]

    def test_edits(self, broker):
        exchange, queue = hooked_pair(broker)
        old = {"a": [1, "b"]}
        broker.publish(exchange, "edit", "body", headers={"old": old}, message_id="id", priority=3)
        broker.publish("", queue, "unhooked", headers={"refuse": True})
        edited, _ = broker.expect(queue, "in", "unhooked")
        assert edited.headers.pop("die") in range(6) and edited.headers.pop("minus") == -1
        empty_xxh3 = 0x2D06800538D394C2
        assert edited.headers == {"was": "body", "key": "edited", "copy": old, "hash": empty_xxh3}
        properties = edited.properties
        assert (properties.app_id, properties.message_id, properties.priority) == ("id", None, 4)
        assert edited.route == ("in", "edited") and abs(properties.timestamp - time.time()) < 60

    def test_bad_requests_fail_the_publish(self, server, broker):
        exchange, queue = hooked_pair(broker)
        causes = {"bad-property": "priority cannot", "bad-table": "encoding", "later": "not -1 ms"}
        for key, cause in causes.items():
            with pytest.raises(NackError):
                broker.publish(exchange, key, key, headers={"ms": -1})
            assert cause in statistics(server)["last_error"]
        later = pika.BasicProperties(headers={"ms": 300})
        broker.wire().write(
            *publish_frames(1, exchange, "later", b"second", later),
            *publish_frames(1, exchange, "", b"first"),
        )
        broker.expect(queue, "first", "second")

    def test_a_durable_store_counts_only_what_was_taken(self, server, broker):
        exchange, queue = hooked_pair(broker)
        with pytest.raises(NackError):
            broker.publish(exchange, "once", "a", headers={"refuse": True})
        for body in "aab":
            broker.publish(exchange, "once", body, delivery_mode=2)
        broker.publish(exchange, "forget", "b", delivery_mode=2)
        broker.publish(exchange, "once", "c", headers={"ttl": 1}, delivery_mode=2)
        broker = server.restart("kill")
        for body in "abc":
            broker.publish(exchange, "once", body)
        assert bodies(broker.drain(queue)) == list("abbcbc")
        assert report(server)["remembered"] == 3

    def test_rejections(self, broker):
        dead = broker.queue()
        queue = broker.queue("work", dead_letter_exchange="", dead_letter_routing_key=dead)

        def reject(requeue=False):
            eventually(lambda: broker.depth(queue), 1)
            message = get(broker.ch, queue)
            broker.ch.basic_reject(message.tag, requeue)
            return message.headers.get("attempts")

        broker.fill(queue, "retry")
        assert [reject(), reject(), reject()] == [None, 1, 2]
        for body, requeue in ("drop", False), ("invert", True), ("invert", False):
            broker.fill(queue, body)
            reject(requeue)
        broker.expect(queue, "invert*")
        broker.expect(dead, "retry", "invert")


class TestCommandsAndTimers:
    def test_options_rows_and_long_output(self, server):
        control = [MOONHARECTL, "--data-dir", server.data_dir, "run", "all"]
        assert "a real" in run(*control, "--help").stdout
        assert json.loads(run(*control, "--ratio", "0.25", "--json").stdout)[0]["ratio"] == 0.25
        assert [int(line) for line in command(server, lines=20000)["output"]] == list(range(20000))
        assert report(server)["finished"] == 2

    def test_requests(self, server, broker):
        def ask(**options):
            status, _, text = command(server, **options)["output"][0].partition(" ")
            return int(status), text and json.loads(text)

        name, path = "a/b?c d&e%", "/api/queues/%2F/{}"
        assert ask(method="PUT", path=path, name=name, body='{"durable": true}') == (201, "")
        assert broker.queue_exists(name)
        page = ask(path="/api/queues?page=1&columns=durable&name={}", name=name)[1]
        assert page["items"] == [{"durable": True}]
        assert name in [queue["name"] for queue in ask(path="/api/definitions")[1]["queues"]]
        assert ask(method="PUT", path=path, name="q", body="{")[0] == 400
        assert ask(method="PUT", path=path, name="hooked")[1]["reason"].startswith("3|guest|/")
        assert ask(path="/api/nothing")[0] == 404
        assert "one name for each {}" in command(server, path=path)["reason"]

    def test_timers_follow_the_copy_in_use(self, server):
        server.wait_for_log("started with 201")
        server.write("all.so", build(EVERYTHING, "-DVERSION=1"))
        assert "reloaded" in server.reload()
        ticks = report(server)["ticks"] or 0
        server.wait_until(lambda: (report(server)["ticks"] or 0) > ticks + 2, "more ticks")
        assert server.log.count("started with") == 1

    def test_a_running_command_keeps_the_old_code_until_it_ends(self, server, broker):
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(command, server, wait=True)
            server.wait_for_log("waiting")
            server.write("all.so", build(EVERYTHING, "-DVERSION=1"))
            assert "reloaded" in server.reload()
            assert (report(server)["version"], copies(server)) == (1, 2)
            broker.publish(hooked_pair(broker)[0], "once", "go")
            assert waiting.result()["output"][0]["version"] == 0
        eventually(lambda: copies(server), 1)

    def test_stopping_ends_a_running_command(self, server):
        with ThreadPoolExecutor() as pool:
            pool.submit(command, server, wait=True)
            server.wait_for_log("waiting")
            server.stop()
        assert "unloaded after 1 runs" in server.log


def copies(server):
    maps = Path(f"/proc/{server.pid}/maps").read_text()
    return len(set(re.findall(r"(\d+) +/memfd:all\.so", maps)))


def loading(body):
    return f"""#include <moonhare/plugin.h>
        static bool route(mh_call *c, const mh_exchange *e, const mh_message *m, mh_bytes k) {{
            return true;
        }}
        static bool run(mh_call *call, const mh_operation *operation) {{ return true; }}
        static bool step(mh_call *call, void *state) {{ return true; }}
        static bool load(mh_call *call, const mh_host *mh) {{
            mh_exchange_type type = {{sizeof type, "x-some", .route = route}};
            mh_hook hook = {{sizeof hook, MH_BASIC_PUBLISH, .run = run}};
            mh_option option = {{"size"}};
            mh_command command = {{sizeof command, "c", "", &option, 1, .run = step}};
            {body};
            return mh->add_exchange_type(call, &type) && mh->add_hook(call, &hook);
        }}
        MH_PLUGIN(load, NULL);"""


def entry(members):
    return f"#include <moonhare/plugin.h>\nconst mh_plugin mh_entry = {{{members}}};"


BAD_SOURCES = {
    "does not export the symbol mh_entry": "int other;",
    "built for ABI version 2, and this broker has version 1": entry("sizeof mh_entry, 2"),
    "needs revision 999": entry("sizeof mh_entry, 1, 999"),
    "its mh_plugin is too small": entry("8, 1"),
    "has no `load`": entry("sizeof mh_entry, 1"),
    "undefined symbol: absent": loading("void absent(void); absent()"),
    "its mh_exchange_type is too small: `size` is 0": loading("type.size = 0"),
    "'x-some' has no `route`": loading("type.route = NULL"),
    "'x-some' is added twice": loading("mh->add_exchange_type(call, &type)"),
    "'direct', which is built in": loading('type.name = "direct"'),
    "basic.publish cannot filter by queue": loading('hook.queue = "q"'),
    "the filter '(' of a hook": loading('hook.exchange = "("'),
    "the option 'size' of the command 'c' needs": loading("mh->add_command(call, &command)"),
    "counter 'Bad'": loading('mh->open_counter(call, "Bad")'),
    "`pass` is not for this callback": loading("mh->pass(call)"),
}


class TestLoading:
    def test_errors_name_the_file_and_keep_the_old_version(self, server, broker):
        exchange = broker.exchange("x-all")
        queue, whole = broker.bound_queue(exchange), build(EVERYTHING)
        half = len(whole) // 2
        files = [(cause, build(source)) for cause, source in BAD_SOURCES.items()]
        files += [("not a shared object", b"int main;\n"), ("it is empty", b"")]
        files += [("not a shared object", build(EVERYTHING, "-c"))]
        files += [("cut short", whole[:size]) for size in (20, 100, half, len(whole) - 1)]
        files += [("cut short", whole[:half].ljust(len(whole), b"\0"))]
        for cause, content in files:
            (server.folder / "all.so").write_bytes(content)
            assert re.search(f"reload failed: .*all.so.*{re.escape(cause)}", server.reload())
        server.write("all.so", build(loading("")))
        assert "'x-all' would be gone" in server.reload()
        (server.folder / "all.so").unlink()
        assert re.search("all.so.*No such file", server.reload())
        broker.publish(exchange, "", "still")
        assert (broker.contents(queue), copies(server)) == (["still"], 1)

    def test_a_library_that_cannot_be_unloaded_is_still_replaced(self, server):
        for version in 1, 2, 1, 2:
            server.write("all.so", build(EVERYTHING, f"-DVERSION={version}", "-Wl,-z,nodelete"))
            assert "reloaded" in server.reload()
            assert report(server)["version"] == version

    @pytest.mark.time_limit(180)
    def test_rebuilding_in_place_under_load(self, serve, tmp_path):
        load = load_generator(tmp_path)
        versions = build(EVERYTHING), build(EVERYTHING, "-DVERSION=1")
        server = serve("plugins: [{file: all.so, options: {exact: true}}]", {"all.so": versions[0]})
        options = f"port={server.amqp_port} type=x-all style=direct queues=5 confirm=50 millis=500"
        api, reloads, since = Api.of(server), 0, 0
        while reloads < 1000:
            with subprocess.Popen([load, *options.split()], stdout=subprocess.PIPE) as generator:
                while reloads < 1000 and generator.poll() is None:
                    if f"version {reloads % 2} routes" in server.log[since:]:
                        reloads, since = reloads + 1, len(server.log)
                        (server.folder / "all.so").write_bytes(versions[reloads % 2])
                        api.expect([200], "POST", "/reload")
                    else:
                        time.sleep(0.001)
                assert json.loads(generator.stdout.read())["count"] > 0
            assert generator.returncode == 0
        assert copies(server) == 1
        assert len(os.listdir(f"/proc/{server.pid}/fd")) < 100

    def test_an_operators_type_takes_the_place_of_a_shipped_one(self, serve):
        server = serve("", {"own.so": build(loading('type.name = "x-random"'))})
        broker = server.broker
        exchange = broker.exchange("x-random")
        queue = broker.bound_queue(exchange)
        for config, expected in ("plugins: [own.so]", []), ("", ["m"]):
            server.reconfigure(config)
            broker.publish(exchange, "", "m")
            assert broker.contents(queue) == expected


def test_the_examples(serve):
    folder = BUILD / "plugins/examples"
    plugins = [f"{folder}/{name}.so" for name in ("size", "exact", "shards")]
    plugins.append({"file": f"{folder}/orders.so", "options": {"per_minute": 2}})
    server = serve(json.dumps({"plugins": plugins}))
    broker = server.broker
    made = command(server, "shards", prefix="orders", count=2)["output"]
    assert made == [{"queue": f"orders.{n}", "created": True} for n in range(2)]

    broker.exchange("x-size", "orders")
    broker.ch.queue_bind("orders.0", "orders", "3")
    broker.ch.queue_bind("orders.1", "orders", "100")
    assert "not '3k'" in refusal(broker, lambda ch: ch.queue_bind("orders.0", "orders", "3k"))
    with pytest.raises(NackError):
        broker.publish("orders", "", "no id")
    for body in "tea", "coffee":
        broker.publish("orders", "", body, message_id=body)
    with pytest.raises(NackError):
        broker.publish("orders", "", "too many", message_id="3")
    assert broker.contents("orders.1") == ["tea", "coffee"]
    broker.ch.basic_reject(get(broker.ch, "orders.0").tag, requeue=False)
    assert broker.expect("orders.0", "tea*")[0].headers == {"x-sent-by": "guest"}

    exchange, keys = broker.exchange("x-exact"), [str(n) for n in range(40)]
    queue = broker.bound_queue(exchange, *keys)
    for key in keys[::2]:
        broker.ch.queue_unbind(queue, exchange, key)
    broker.publish_keys(exchange, keys)
    assert broker.contents(queue) == keys[1::2]

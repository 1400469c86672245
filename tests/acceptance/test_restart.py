"""What is kept over a restart and what is not, after a clean stop and after SIGKILL."""

import shutil
import time

import pytest
from pika.exceptions import NackError
from pika.spec import Basic

from api_support import Api
from backlog import MIB, PERSISTENT, both_endings, expect_numbers, fill
from broker import both_queue_types, channel_error, eventually, get, round_trip
from lua_scripts import CONFIG, RANGE, publish_refusal, script

pytestmark = both_endings

KEPT = {"delivery_mode": 2}


def sync(broker):
    """Returns when the journal has all that the broker has done so far."""
    broker.exchange("fanout", durable=True)


def test_only_durable_definitions_are_kept(server, ending):
    broker = server.broker
    for name, durable in ("durable", True), ("transient", False):
        broker.exchange("topic", name, durable=durable)
        broker.queue(name, durable=durable)
    broker.queue("exclusive", durable=True, exclusive=True)
    broker.exchange("fanout", "internal", durable=True, internal=True)
    for source in "durable", "transient", "amq.topic":
        for queue in "durable", "transient", "exclusive":
            broker.ch.queue_bind(queue, source, f"{source}.*")
    broker.ch.exchange_bind("internal", "durable", "inner")
    broker.ch.exchange_bind("transient", "durable", "#")
    broker.ch.queue_bind("durable", "internal")
    for _ in range(2):
        broker = server.restart(ending)
        assert not broker.exchange_exists("transient")
        assert not broker.queue_exists("transient") and not broker.queue_exists("exclusive")
        broker.exchange("topic", "transient")
        broker.queue("transient")
        broker.publish_keys("durable", ["durable.1", "inner", "other"])
        broker.publish_keys("transient", ["transient.1"])
        broker.publish_keys("amq.topic", ["amq.topic.1"])
        broker.expect("durable", "durable.1", "inner", "amq.topic.1")
        broker.expect("transient")
        with channel_error(403, broker.channel()) as channel:
            channel.basic_publish("internal", "", "m")


def test_arguments_are_kept_and_work(server, ending):
    limits = {"durable": True, "max_length_bytes": 6, "overflow": "reject-publish"}
    broker = server.broker
    broker.exchange("headers", "h", durable=True, arguments={"alternate-exchange": "amq.fanout"})
    broker.bound_queue("h", name="q", arguments={"x-match": "any", "a": 1, "b": 2}, **limits)
    broker.bound_queue("amq.fanout", name="rest", durable=True)
    broker.fill("q", "gone", **KEPT)
    broker.drain("q")
    broker.fill("q", "aa", **KEPT)
    broker.fill("q", "tt")
    broker = server.restart(ending)
    broker.queue("q", **limits)
    with channel_error(406, broker.channel()) as channel:
        channel.queue_declare("q", durable=True)
    broker.publish("h", "", "bbbb", headers={"b": 2})
    broker.publish("h", "", "no match", headers={"b": 1})
    with pytest.raises(NackError):
        broker.fill("q", "c")
    assert [message.body for message in broker.drain("q")] == ["aa", "bbbb"]
    broker.expect("rest", "no match")


@pytest.mark.parametrize("stored", [False, True], ids=["in the journal", "in the checkpoint"])
def test_deletions_and_purges_are_kept(server, ending, stored):
    broker = server.broker
    for name in "deleted", "purged", "reborn":
        broker.bound_queue(
            broker.exchange("direct", name, durable=True), "a", "b", name=name, durable=True
        )
        broker.fill(name, "old", **KEPT)
    broker = server.restart() if stored else broker
    for name in "deleted", "reborn":
        broker.ch.queue_delete(name)
        broker.ch.exchange_delete(name)
    broker.exchange("fanout", "reborn", durable=True)
    broker.fill(broker.queue("reborn", queue_type="quorum"), "new")
    broker.ch.queue_unbind("purged", "purged", "a")
    broker.ch.queue_purge("purged")
    broker = server.restart(ending)
    assert not broker.queue_exists("deleted") and not broker.exchange_exists("deleted")
    broker.exchange("fanout", "reborn", durable=True)
    for name in "purged", "reborn":
        broker.publish_keys(name, "ab")
    broker.expect("purged", "b")
    broker.expect("reborn", "new")


def test_only_persistent_messages_in_durable_queues_are_kept(server, ending):
    broker = server.broker
    broker.bound_queue("amq.fanout", name="classic", durable=True)
    broker.bound_queue("amq.fanout", name="quorum", queue_type="quorum")
    for body, mode in zip("aBcDE", [None, 2, 1, 2, 2]):
        broker.publish("amq.fanout", "", body, delivery_mode=mode)
    server.restart(ending).publish("amq.fanout", "", "F", **KEPT)
    broker = server.restart(ending)
    broker.expect("classic", *"BDEF")
    broker.expect("quorum", *"aBcDEF")


def test_a_message_comes_back_to_the_byte(server, ending):
    broker = server.broker
    for queue in "before", "after":
        broker.bound_queue("amq.topic", "#", name=queue, durable=True)
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id".split()
    properties = {name: name for name in texts} | {"priority": 3, "timestamp": 7, **KEPT}
    headers = {"CC": ["c"], "nested": {"list": [1, "two", None]}, "bytes": b"\0\xff"}
    for body in b"", bytes(range(256)):
        broker.publish("amq.topic", "ключ." + "k" * 246, body, headers=headers, **properties)

    def take(queue):
        wire = server.broker.wire()
        taken = [wire.call(1, Basic.Get(queue=queue, no_ack=True), Basic.GetOk) for _ in range(2)]
        return [(vars(got.method), got.raw_properties, got.body) for got in taken]

    before = take("before")
    server.restart(ending)
    assert take("after") == before


def test_the_largest_messages(server, ending):
    bodies = [bytes([n]) * (16 * MIB) for n in range(3)]
    server.broker.queue("q", durable=True)
    server.broker.wire().publish_all(1, "q", bodies, properties=PERSISTENT, chunk=100_000)
    wire = server.restart(ending).wire()
    for body in bodies:
        assert wire.call(1, Basic.Get(queue="q"), Basic.GetOk).body == body


def test_priorities(server, ending):
    broker = server.broker
    broker.queue("q", durable=True, max_priority=255)
    for body, priority in zip("abcde", [0, 255, 3, 255, 0]):
        broker.fill("q", body, priority=priority, **KEPT)
    broker = server.restart(ending)
    broker.fill("q", "f", priority=3, **KEPT)
    broker.expect("q", *"bdcfae")


def test_expiry_goes_by_the_wall_clock_while_the_broker_is_down(server, ending):
    broker = server.broker
    queue, dead = broker.dead_letter_pair(durable=True, message_ttl=600_000)
    broker.fill(queue, "while down", expiration="300", **KEPT)
    published = time.monotonic()
    broker.fill(queue, "later", expiration="2000", **KEPT)
    broker.fill(queue, "not yet", **KEPT)
    broker.fill(broker.queue("soon", durable=True), "m", expiration="1500", **KEPT)
    overdue = time.monotonic() + 1.55
    getattr(server, ending)()
    time.sleep(1)
    server.start()
    broker = server.broker
    letters = broker.consume(dead)
    time.sleep(max(0, overdue - time.monotonic()))
    assert get(broker.ch, "soon") is None, "its time began anew at the start"
    assert [letters.next().body for _ in range(2)] == ["while down", "later"]
    assert time.monotonic() > published + 1.99
    broker.expect(queue, "not yet")


def test_an_unused_queue_still_expires_and_stays_gone(server, ending):
    server.broker.consume(server.broker.queue("q", durable=True, expires=500))
    broker = server.restart(ending)
    api = Api.of(server)  # to look by AMQP would be to use it
    eventually(lambda: api.status("GET", "/queues/%2F/q"), 404)
    sync(broker)
    assert not server.restart(ending).queue_exists("q")


@both_queue_types
def test_unacknowledged_messages_come_again_flagged(server, ending, queue_type):
    broker = server.broker
    broker.fill(broker.queue("q", durable=True, queue_type=queue_type), *"abcdef", **KEPT)
    channel = broker.channel()
    held = [get(channel, "q") for _ in range(4)]
    channel.basic_ack(held[1].tag)
    channel.basic_nack(held[2].tag)
    round_trip(channel)
    sync(broker)
    server.restart(ending)
    server.restart(ending).expect("q", "a*", "c*", "d*", "e", "f")


def test_acknowledgements_need_no_help_to_reach_the_disk(server, ending):
    fill(server.broker, server.broker.queue("q", durable=True), range(5000))
    expect_numbers(server.broker, "q", range(5000))
    time.sleep(1 if ending == "kill" else 0)
    server.restart(ending).expect("q")


@pytest.mark.parametrize("by_get", [True, False], ids=["get", "consume"])
def test_a_quorum_queue_counts_deliveries_up_to_its_limit(server, ending, by_get):
    broker = server.broker
    queue, dead = broker.dead_letter_pair(durable=True, queue_type="quorum", delivery_limit=3)
    broker.fill(queue, "poison", **KEPT)
    for count in range(4):
        wire = broker.wire()
        got = wire.call(1, Basic.Get(queue=queue), Basic.GetOk)
        assert (got.properties.headers or {}).get("x-delivery-count", 0) == count
        broker = server.restart(ending)
    assert not (get(broker.ch, queue) if by_get else broker.consume(queue).take(0))
    [letter] = broker.expect(dead, "poison")
    assert letter.deaths == [(queue, "delivery_limit", 1)]


def test_deaths_and_hidden_keys_are_kept(server, ending):
    broker = server.broker
    dlx = broker.exchange("direct", durable=True)
    queue = broker.bound_queue(dlx, "shown", durable=True, dead_letter_exchange=dlx)
    hidden = broker.bound_queue(dlx, "hidden", durable=True)
    broker.publish(dlx, "shown", "m", headers={"BCC": ["hidden"]}, **KEPT)
    for _ in range(2):
        broker = server.restart(ending)
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        eventually(lambda broker=broker: broker.depth(queue), 1)
        sync(broker)
    copies = server.restart(ending).expect(hidden, "m", "m", "m")
    assert [copy.deaths for copy in copies] == [[], *([(queue, "rejected", n)] for n in (1, 2))]
    assert not any("BCC" in copy.headers for copy in copies)


def test_a_held_dead_letter_is_not_lost(server, ending):
    broker = server.broker
    broker.queue(
        "q",
        queue_type="quorum",
        overflow="reject-publish",
        dead_letter_strategy="at-least-once",
        dead_letter_exchange="amq.fanout",
        message_ttl=0,
    )
    broker.fill("q", "m")
    broker = server.restart(ending)
    [letter] = broker.expect(broker.bound_queue("amq.fanout"), "m")
    assert letter.deaths == [("q", "expired", 1)]


def test_only_committed_transactions_are_kept(server, ending):
    broker = server.broker
    broker.fill(broker.queue("in", durable=True), "a", "b", **KEPT)
    broker.queue("out", queue_type="quorum")
    channel = broker.tx_channel()
    for end in channel.tx_commit, lambda: round_trip(channel):
        message = get(channel, "in")
        channel.basic_publish("", "out", message.body.upper())
        channel.basic_ack(message.tag)
        end()
    sync(broker)
    broker = server.restart(ending)
    broker.expect("in", "b*")
    broker.expect("out", "A")


def test_durable_auto_delete_outlives_the_broker_but_not_its_last_user(server, ending):
    broker = server.broker
    broker.exchange("fanout", "e", durable=True, auto_delete=True)
    broker.bound_queue("e", name="q", durable=True, auto_delete=True)
    broker.fill("q", "m", **KEPT)
    broker.wire().consume(1, "q")
    getattr(server.process, {"stop": "terminate", "kill": "kill"}[ending])()
    server.expect_exit({"stop": 0, "kill": -9}[ending])
    broker = server.restart()
    consumer = broker.consume("q")
    assert consumer.next().body == "m"
    consumer.cancel()
    sync(broker)
    broker = server.restart(ending)
    assert not broker.queue_exists("q") and not broker.exchange_exists("e")


def test_a_copy_of_the_folder_is_a_backup(serve, server, ending, tmp_path):
    fill(server.broker, server.broker.queue("q", durable=True), range(10_000), 1000)
    getattr(server, ending)()
    copy = tmp_path / "copy"
    shutil.copytree(server.data_dir, copy, ignore=shutil.ignore_patterns("reserve", "*.sock"))
    restored = serve(data_dir=copy)
    restored.stop()
    assert "is intact, with 10000 messages" in restored.run("repair").stderr
    expect_numbers(restored.restart(), "q", range(10_000), 1000)


class TestLuaTypes:
    def declare(self, serve):
        server = serve(CONFIG, {"a.lua": RANGE})
        server.broker.exchange("x-range", "ages", durable=True, arguments={"header": "age"})
        server.broker.bound_queue("ages", "0-17", name="young", durable=True)
        return server

    def expect_routing(self, broker):
        for age in 17, 18:
            broker.publish("ages", "", str(age), headers={"age": age})
        broker.expect("young", "17")

    def test_they_are_kept(self, serve, ending):
        self.expect_routing(self.declare(serve).restart(ending))

    @pytest.mark.parametrize(
        "source",
        ["", RANGE.replace("self.arguments.header or", ""), RANGE.replace("%-(%d+)", "%+(%d+)")],
        ids=["missing", "refuses the exchange", "refuses a binding"],
    )
    def test_an_exchange_waits_for_its_type(self, serve, ending, source):
        server = self.declare(serve)
        server.write("a.lua", source)
        for _ in range(2):
            broker = server.restart(ending)
            assert "'ages'" in server.log and "refuses publishes until a reload" in server.log
            assert "'x-range'" in publish_refusal(broker, "ages")
        server.write("a.lua", RANGE)
        assert "reloaded" in server.reload()
        self.expect_routing(broker)

    def test_bindings_keep_their_order_of_creation(self, serve, ending):
        nth = "function t:route(m) m:deliver(self.bindings[tonumber(m.routing_key)]) end"
        server = serve(CONFIG, script(nth))
        broker, names = server.broker, list("qwertyuiop")
        for name in sorted(names):
            broker.queue(name, durable=True)
        broker.exchange("x-test", "e", durable=True)
        broker.ch.queue_bind("p", "e", "")
        for name in names[:5]:
            broker.ch.queue_bind(name, "e", "")
        broker = server.restart(ending)
        broker.ch.queue_unbind("p", "e", "")
        for name in names[5:]:
            broker.ch.queue_bind(name, "e", "")
        broker = server.restart(ending)
        for place, name in enumerate(names, 1):
            broker.publish("e", str(place), name)
        assert [broker.contents(name) for name in names] == [[name] for name in names]

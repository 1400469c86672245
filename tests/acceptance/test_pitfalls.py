"""Corners in which AMQP brokers are known to go wrong."""

import os
import struct
import time

import pytest
from pika.spec import Basic, Channel, Exchange, Queue

from broker import both_queue_types, channel_error, eventually, get
from wire import QUIET, numbered, publish_frames


@pytest.mark.parametrize("kind", ["direct", "topic"])
def test_names_keys_and_tags_of_exactly_255_bytes(broker, kind):
    queue, exchange, key, tag = (broker.name().ljust(255, filler) for filler in "qxkt")
    broker.exchange(kind, broker.exchange_name(exchange))
    broker.bound_queue(exchange, key, name=broker.queue_name(queue))
    consumer = broker.consume(queue, consumer_tag=tag)
    broker.publish(exchange, key, "bound", message_id=key)
    broker.publish("", queue, "default")
    bound, default = consumer.expect("bound", "default")
    assert (bound.route, default.route) == ((exchange, key), ("", queue))
    assert (bound.method.consumer_tag, bound.properties.message_id) == (tag, key)


@pytest.mark.parametrize("seconds", [0, 1 << 32, 253402300800, (1 << 63) - 1, (1 << 64) - 1])
def test_any_timestamp_passes_through(broker, seconds):
    queue, wire = broker.queue(), broker.wire()
    properties = struct.pack(">HQ", 0x0040, seconds)
    wire.consume(1, queue)
    wire.publish(1, "", queue, b"m", properties=properties)
    assert wire.expect(1, Basic.Deliver).raw_properties == properties


def test_publishes_on_their_way_to_a_channel_that_failed_are_ignored(broker):
    queue, wire = broker.queue(), broker.wire()
    wire.open_channel(2)
    whole = publish_frames(1, "", queue, b"ignored", chunk=2)
    wire.write(*publish_frames(1, broker.name(), "", b"fails"), *whole, *whole[:3])
    wire.expect_close(1, 404)
    wire.write(*whole[3:])
    wire.send(1, Basic.Ack(99))
    wire.expect_silence(2)
    wire.send(1, Channel.CloseOk())
    wire.open_channel(1)
    wire.publish(1, "", queue, b"reopened")
    broker.expect(queue, "reopened")


def test_a_refused_declaration_creates_nothing(broker):
    queue, exchange = broker.queue_name(), broker.exchange_name()
    for declare in [
        Queue.Declare(queue=queue, arguments={"x-max-length": 1, "x-overflow": "sideways"}),
        Queue.Declare(queue=queue, arguments={"x-dead-letter-routing-key": "no exchange"}),
        Queue.Declare(queue=queue, exclusive=True, arguments={"x-expires": 0}),
        Exchange.Declare(exchange=exchange, type="unheard-of"),
        Exchange.Declare(exchange=exchange, type="direct", arguments={"alternate-exchange": 1}),
    ]:
        wire = broker.wire()
        wire.send(1, declare)
        wire.expect_close(1, 406)
        assert not broker.queue_exists(queue) and not broker.exchange_exists(exchange)


def test_a_refused_binding_creates_nothing(broker):
    exchange, queue = broker.exchange("headers"), broker.queue()
    with channel_error(406, broker.channel()) as ch:
        ch.queue_bind(queue, exchange, "", {"x-match": "most"})
    broker.ch.exchange_delete(exchange, if_unused=True)
    assert not broker.exchange_exists(exchange)


@pytest.mark.parametrize(
    "pattern, match, miss",
    [
        ("a.*.c.#", "a.b.c", "a.c"),
        ("#.a.b.c", "a.a.a.a.b.c", "a.a.b.c.c"),
        ("#.#.#.b", "a.a.a.b", "a.b.a"),
    ],
)
def test_topic_hash_takes_as_few_or_as_many_words_as_needed(broker, pattern, match, miss):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, pattern)
    broker.publish_keys(exchange, [miss, match])
    assert broker.contents(queue) == [match]


@pytest.mark.moonhare_only
def test_topic_pattern_that_a_backtracking_matcher_would_never_finish(broker):
    exchange, words = broker.exchange("topic"), "a." * 127
    queue = broker.bound_queue(exchange, "#.a." * 60 + "b")
    broker.publish_keys(exchange, [words + "c", words + "b"])
    assert broker.contents(queue) == [words + "b"]


def test_bcc_is_hidden_from_consumers_but_routes_the_dead_letter(broker):
    exchange, dlx = broker.exchange("direct"), broker.exchange("direct")
    queue = broker.bound_queue(exchange, "to", dead_letter_exchange=dlx)
    dead_to, dead_bcc = broker.bound_queue(dlx, "to"), broker.bound_queue(dlx, "secret")
    broker.publish(exchange, "to", "m", headers={"BCC": ["secret"]})
    message = get(broker.ch, queue)
    assert "BCC" not in message.headers
    broker.ch.basic_reject(message.tag, requeue=False)
    for dead in dead_to, dead_bcc:
        [letter] = broker.expect(dead, "m")
        assert "BCC" not in letter.headers
        assert letter.headers["x-death"][0]["routing-keys"] == ["to"]


def test_dead_letter_cycle_through_two_queues_is_cut_per_destination(broker):
    to_first, to_second = broker.exchange("fanout"), broker.exchange("fanout")
    first = broker.bound_queue(to_first, message_ttl=5, dead_letter_exchange=to_second)
    second = broker.bound_queue(to_second, message_ttl=5, dead_letter_exchange=to_first)
    witness = broker.bound_queue(to_first)
    broker.fill(first, "m")
    [letter] = broker.expect(witness, "m")
    assert letter.deaths == [(second, "expired", 1), (first, "expired", 1)]
    for queue in witness, first, second:
        broker.expect(queue)


@pytest.mark.parametrize("wait", [0, 0.4], ids=["due-later", "overdue"])
def test_messages_behind_one_without_a_ttl_expire_once_it_has_gone(broker, wait):
    queue, dead = broker.dead_letter_pair()
    broker.fill(queue, "forever")
    broker.fill(queue, "a", "b", expiration="300")
    time.sleep(wait)
    assert get(broker.ch, queue, auto_ack=True).body == "forever"
    broker.expect(dead, "a", "b")


@both_queue_types
def test_a_write_that_fails_in_mid_delivery_requeues_each_message_once(broker, queue_type):
    queue, stuck, reader = broker.queue(queue_type=queue_type), broker.wire(), broker.wire()
    sent = list(numbered(24, 1 << 20))  # more than the sockets' buffers hold
    broker.wire().publish_all(1, queue, sent, chunk=100_000)
    stuck.consume(1, queue)
    stuck.expect(1, Basic.Deliver)
    stuck.reset()
    eventually(lambda: broker.consumer_count(queue), 0)
    eventually(lambda: broker.depth(queue), len(sent))
    reader.consume(1, queue, no_ack=True)
    arrived = [reader.expect(1, Basic.Deliver) for _ in sent]
    assert [int(delivery.body) for delivery in arrived] == list(range(len(sent)))
    assert arrived[0].method.redelivered
    reader.expect_silence(1)


@pytest.mark.moonhare_only
@pytest.mark.parametrize("no_ack", [True, False], ids=["no-ack", "ack"])
def test_a_queue_that_goes_in_mid_delivery_frees_nothing_still_being_sent(broker, no_ack):
    queue, slow, body = broker.queue(auto_delete=True), broker.wire(), os.urandom(15 << 20)
    tag = slow.consume(1, queue, no_ack=no_ack)
    broker.wire().publish_all(1, queue, [body], chunk=100_000)
    eventually(lambda: broker.depth(queue), 0)
    slow.send(1, Basic.Cancel(tag, nowait=True))
    time.sleep(QUIET)
    broker.ch.queue_delete(queue)  # in case the broker is not reading from the slow client
    broker.wire().publish_all(1, broker.queue(), [bytes(len(body))], chunk=100_000)
    intact = slow.expect(1, Basic.Deliver).body == body
    assert intact


class TestHugeBatches:
    """A broker may spread these over many turns of its loop, but the outcome must be exact."""

    COUNT = 50_000

    def fill(self, broker, queue):
        wire = broker.wire()
        wire.write(b"".join(publish_frames(1, "", queue, b"m")) * self.COUNT)
        eventually(lambda: broker.depth(queue), self.COUNT)

    def test_purge_takes_all_that_was_there_and_nothing_published_after_it(self, broker):
        queue, wire = broker.queue(), broker.wire()
        self.fill(broker, queue)
        wire.send(1, Queue.Purge(queue=queue))
        wire.publish(1, "", queue, b"after")
        assert wire.expect(1, Queue.PurgeOk).method.message_count == self.COUNT
        broker.expect(queue, "after")

    def test_one_large_message_pushes_out_all_the_small_ones(self, broker):
        queue, dead = broker.dead_letter_pair(max_length_bytes=self.COUNT)
        self.fill(broker, queue)
        broker.fill(queue, "L" * self.COUNT)
        eventually(lambda: broker.depth(dead), self.COUNT)
        assert [len(body) for body in broker.contents(queue)] == [self.COUNT]

"""Details beyond the specification that particular client libraries rely on."""

import os
import re
import struct

import amqp
import pytest
from pika.spec import Basic, Connection, Exchange, Queue

from broker import both_queue_types, channel_error, eventually, get
from wire import (
    FRAME_OVERHEAD,
    METHOD,
    PATIENCE,
    WithRawArguments,
    frame,
    headers_property,
    sized,
    split_table,
    table,
)

INTEGER_LAYOUTS = {"b": "b", "B": "B", "s": "h", "u": "H", "I": "i", "i": "I", "l": "q", "L": "q"}


def integer(tag, value):
    return tag.encode() + struct.pack(">" + INTEGER_LAYOUTS[tag], value)


def tags_in(value):
    """The type tags of a raw field value and of all that it contains."""
    tag, found = chr(value[0]), set()
    if tag == "F":
        found = set().union(*map(tags_in, split_table(value[1:]).values()))
    rest = value[5:] if tag == "A" else b""
    while rest:  # an array item is a table entry without a name
        item = split_table(struct.pack(">IB", 1, 0) + rest)[""]
        found, rest = found | tags_in(item), rest[len(item) :]
    return found | {tag}


@pytest.fixture
def py_amqp(broker):
    """A channel of py-amqp, the library under Celery. It logs in with AMQPLAIN."""
    where, login = broker.parameters, broker.parameters.credentials
    with amqp.Connection(
        f"{where.host}:{where.port}",
        login.username,
        login.password,
        login_method="AMQPLAIN",
        virtual_host=where.virtual_host,
    ) as connection:
        yield connection.channel()


class TestHandshake:
    @pytest.mark.moonhare_only
    def test_version_is_the_rabbitmq_level_and_ours_has_its_own_field(self, broker):
        properties = broker.socket().start().server_properties
        assert (properties["product"], properties["version"]) == ("Moonhare", "4.2.5")
        assert re.match(r"\d+\.\d+\.\d+", properties["moonhare_version"])

    @pytest.mark.moonhare_only
    def test_frames_as_small_as_4096_bytes_are_accepted_and_honoured(self, broker):
        queue, wire, body = broker.queue(), broker.wire(frame_max=4096), os.urandom(100_000)
        wire.consume(1, queue)
        wire.publish(1, "", queue, body, chunk=4096 - FRAME_OVERHEAD)
        delivery = wire.expect(1, Basic.Deliver)
        assert delivery.body == body
        assert max(map(len, delivery.chunks)) <= 4096 - FRAME_OVERHEAD

    def test_update_secret_is_answered(self, broker):
        wire, password = broker.wire(), broker.parameters.credentials.password.encode()
        wire.write(frame(METHOD, 0, struct.pack(">HH", 10, 70) + sized(password) + b"\x07renewal"))
        assert wire.read_frame() == (METHOD, 0, struct.pack(">HH", 10, 71))
        wire.round_trip(1)

    def test_failed_login_just_hangs_up_on_a_client_without_the_capability(self, broker):
        wire = broker.socket()
        wire.start()
        wire.log_in(password=broker.name(), capabilities={})
        assert wire.read_to_end() == b""

    def test_unknown_mechanism_is_refused(self, broker):
        wire = broker.socket()
        wire.start()
        wire.log_in(mechanism="GUESSWORK")
        with pytest.raises(EOFError):
            assert isinstance(wire.read().method, Connection.Close)
            wire.send(0, Connection.CloseOk())
            wire.read()


class TestPrefetch:
    @pytest.mark.moonhare_only
    @both_queue_types
    def test_py_amqp_can_change_it_under_a_live_consumer(self, broker, py_amqp, queue_type):
        queue, inbox = broker.queue(queue_type=queue_type), []
        broker.fill(queue, *"abcde")
        py_amqp.basic_qos(0, 1, False)
        py_amqp.basic_consume(queue, callback=inbox.append)
        eventually(lambda: broker.depth(queue), 4)
        py_amqp.basic_qos(0, 3, False)
        eventually(lambda: broker.depth(queue), 2)
        while len(inbox) < 3:
            py_amqp.connection.drain_events(PATIENCE)
        py_amqp.basic_qos(0, 1, False)
        py_amqp.basic_ack(2, multiple=True)
        broker.expect(queue, "d", "e")

    def test_global_limit_can_be_lowered_and_lifted_under_live_consumers(self, broker):
        queue, ch = broker.queue(), broker.channel()
        broker.fill(queue, *"abcdefg")
        ch.basic_qos(prefetch_count=3, global_qos=True)
        consumer = broker.consume(queue, ch)
        consumer.expect(*"abc")
        ch.basic_qos(prefetch_count=1, global_qos=True)
        ch.basic_ack(2, multiple=True)
        consumer.expect()
        ch.basic_ack(3)
        consumer.expect("d")
        ch.basic_qos(prefetch_count=0, global_qos=True)
        consumer.expect(*"efg")


class TestFieldTypes:
    def test_long_integer_from_py_amqp_is_delivered_with_the_tag_that_all_can_read(
        self, broker, py_amqp
    ):
        queue, wire, big = broker.queue(), broker.wire(), 1 << 40
        wire.consume(1, queue)
        py_amqp.basic_publish(amqp.Message(b"m", application_headers={"n": big}), "", queue)
        headers = split_table(wire.expect(1, Basic.Deliver).raw_properties[2:])
        assert headers == {"n": integer("l", big)}

    def test_that_tag_is_replaced_at_any_depth_and_only_where_it_is_a_tag(self, broker):
        def values(tag):
            value = integer(tag, int.from_bytes(b"LLLLLLLL", "big"))
            array = b"A" + sized(value + b"F" + table({"L": value}))
            return {"L": value, "array": array, "text": b"S" + sized(integer("L", 1))}

        queue, wire = broker.queue(), broker.wire()
        wire.consume(1, queue)
        wire.publish(1, "", queue, b"m", properties=headers_property(values("L")))
        assert split_table(wire.expect(1, Basic.Deliver).raw_properties[2:]) == values("l")

    def test_headers_that_the_broker_adds_use_only_tags_that_all_can_read(self, broker):
        (queue, dead), wire = broker.dead_letter_pair(queue_type="quorum"), broker.wire()
        broker.fill(queue, "m", expiration="60000")
        tags = set()
        for source, requeue in (queue, True), (queue, False), (dead, False):
            consumer = wire.consume(1, source)
            delivery = wire.expect(1, Basic.Deliver)
            if delivery.properties.headers:
                tags |= tags_in(b"F" + delivery.raw_properties[2:])
            wire.call(1, Basic.Cancel(consumer), Basic.CancelOk)
            wire.send(1, Basic.Reject(delivery.method.delivery_tag, requeue))
        assert set("AFSTl") <= tags and not tags & set("uiL")

    @pytest.mark.parametrize("tag", INTEGER_LAYOUTS)
    def test_an_argument_may_be_an_integer_of_any_width(self, broker, tag):
        queue, wire = broker.queue_name(), broker.wire()
        declare = WithRawArguments(Queue.Declare(queue=queue), {"x-max-length": integer(tag, 2)})
        wire.call(1, declare, Queue.DeclareOk)
        broker.fill(queue, *"abc")
        assert broker.contents(queue) == ["b", "c"]


class TestReplyTexts:
    @pytest.mark.parametrize(
        "request_for, kind, ids",
        [
            (lambda name: Queue.Declare(queue=name, passive=True), "queue", (50, 10)),
            (lambda name: Basic.Consume(queue=name), "queue", (60, 20)),
            (lambda name: Basic.Get(queue=name), "queue", (60, 70)),
            (lambda name: Exchange.Declare(0, name, "direct", passive=True), "exchange", (40, 10)),
        ],
        ids=["queue.declare", "basic.consume", "basic.get", "exchange.declare"],
    )
    def test_not_found(self, broker, request_for, kind, ids):
        name, wire, vhost = broker.name(), broker.wire(), broker.parameters.virtual_host
        wire.send(1, request_for(name))
        close = wire.expect_close(1, 404)
        assert close.reply_text == f"NOT_FOUND - no {kind} '{name}' in vhost '{vhost}'"
        assert (close.class_id, close.method_id) == ids

    def test_publish_to_a_missing_exchange_names_basic_publish(self, broker):
        wire = broker.wire()
        wire.publish(1, broker.name(), "", b"m")
        close = wire.expect_close(1, 404)
        assert (close.class_id, close.method_id) == (60, 40)

    def test_exclusive_consumer(self, broker):
        queue, wire = broker.queue(), broker.wire()
        broker.consume(queue, exclusive=True)
        wire.send(1, Basic.Consume(queue=queue))
        close = wire.expect_close(1, 403)
        assert "exclusive" in close.reply_text
        assert (close.class_id, close.method_id) == (60, 20)

    def test_inequivalent_declaration_names_the_argument(self, broker):
        queue, wire = broker.queue(max_length=1), broker.wire()
        wire.send(1, Queue.Declare(queue=queue, arguments={"x-max-length": 2}))
        close = wire.expect_close(1, 406)
        assert "inequivalent arg 'x-max-length'" in close.reply_text
        assert (close.class_id, close.method_id) == (50, 10)

    def test_a_text_about_the_longest_name_still_fits_its_field(self, broker):
        with channel_error(404, broker.channel()) as ch:
            get(ch, broker.name().ljust(255, "n"))


def test_the_direct_reply_to_queue_can_be_declared_passively(broker):
    reply = broker.ch.queue_declare("amq.rabbitmq.reply-to", passive=True)
    assert reply.method.queue == "amq.rabbitmq.reply-to"


@pytest.mark.moonhare_only
def test_stream_queues_are_refused_by_name(broker):
    queue, wire = broker.queue_name(), broker.wire()
    wire.send(1, Queue.Declare(queue=queue, durable=True, arguments={"x-queue-type": "stream"}))
    assert "stream" in wire.expect_close(1, 406).reply_text
    assert not broker.queue_exists(queue)

"""Framing, the handshake and closing, seen from a plain socket."""

import itertools
import os
import struct
import time

import pytest
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue

from wire import (
    BODY,
    FRAME_OVERHEAD,
    HEARTBEAT,
    METHOD,
    PATIENCE,
    PROTOCOL_HEADER,
    frame,
    header_frame,
    headers_property,
    method_frame,
    publish_frames,
    sized,
    split_table,
    table,
)

PUBLISH = method_frame(1, Basic.Publish(routing_key="nowhere in particular"))


class TestHandshake:
    def test_start_and_tune_offers(self, broker):
        wire = broker.socket()
        start = wire.start()
        assert (start.version_major, start.version_minor) == (0, 9)
        assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
        assert b"en_US" in start.locales.split()
        assert {"product", "version"} <= set(start.server_properties)
        for name in [
            "publisher_confirms",
            "exchange_exchange_bindings",
            "basic.nack",
            "consumer_cancel_notify",
            "connection.blocked",
            "consumer_priorities",
            "authentication_failure_close",
            "per_consumer_qos",
            "direct_reply_to",
        ]:
            assert start.server_properties["capabilities"][name] is True
        wire.log_in()
        offer = wire.tune()
        assert (offer.channel_max, offer.frame_max, offer.heartbeat) == (2047, 131072, 60)

    def test_amqplain_login(self, broker):
        broker.wire(mechanism="AMQPLAIN").round_trip(1)

    def test_other_revision_is_answered_with_the_supported_header(self, broker):
        wire = broker.socket()
        wire.write(b"AMQP\x00\x00\x09\x02")
        assert wire.read_to_end() == PROTOCOL_HEADER

    def test_other_protocol_is_answered_with_some_amqp_header(self, broker):
        wire = broker.socket()
        wire.write(b"HELO you")
        answer = wire.read_to_end()
        assert (answer[:4], len(answer)) == (b"AMQP", 8)

    def test_wrong_password(self, broker):
        wire = broker.socket()
        wire.start()
        wire.log_in(password=broker.name())
        wire.expect_close(0, 403)

    def test_unknown_virtual_host(self, broker):
        wire = broker.socket()
        wire.start()
        wire.log_in()
        wire.tune()
        wire.send(0, Connection.Open(broker.name()))
        wire.expect_close(0, 530)

    def test_limits_outside_the_offer_are_refused(self, broker):
        wires = []
        for choice in [
            {"frame_max": 1024},
            {"frame_max": 131073},
            {"frame_max": 0},
            {"channel_max": 2048},
            {"channel_max": 0},
        ]:
            wires.append(broker.socket())
            wires[-1].start()
            wires[-1].log_in()
            wires[-1].tune(**choice)
        for wire in wires:
            wire.expect_refusal()

    def test_channel_max_limits_the_count_and_not_the_numbers(self, broker):
        wire = broker.wire(channel_max=2)
        wire.open_channel(65535)
        wire.round_trip(65535)
        wire.close_channel(1)
        wire.open_channel(3)
        wire.send(2, Channel.Open())
        wire.expect_close(0, 530)


def test_heartbeats_are_sent_and_only_a_silent_client_is_dropped(broker):
    lively, disabled = broker.wire(heartbeat=1), broker.wire(heartbeat=0)
    start, silent, beats = time.monotonic(), broker.wire(heartbeat=1), 0
    with pytest.raises(EOFError):
        while time.monotonic() - start < PATIENCE:
            lively.write(frame(HEARTBEAT, 0))
            try:
                beats += silent.read_frame(0.25) == (HEARTBEAT, 0, b"")
            except TimeoutError:
                pass
    assert time.monotonic() - start > 1.5 and beats >= 1
    lively.round_trip(1)
    with pytest.raises(TimeoutError):
        disabled.read_frame(0.01)
    disabled.round_trip(1)


class TestFraming:
    def test_one_byte_at_a_time(self, broker):
        queue, wire = broker.queue(), broker.socket()

        def trickle(*frames):
            for byte in b"".join(frames):
                wire.socket.sendall(bytes([byte]))
                time.sleep(0.0005)

        wire.write = trickle
        wire.handshake()
        wire.open_channel(1)
        wire.consume(1, queue)
        wire.publish(1, "", queue, b"\xce\x01\x00\xce", chunk=3)
        assert wire.expect(1, Basic.Deliver).body == b"\xce\x01\x00\xce"

    def test_pipelined_requests_are_answered_in_order_and_nowait_ones_not_at_all(self, broker):
        queue, exchange, wire = broker.queue_name(), broker.exchange_name(), broker.wire()
        wire.write(
            *(
                method_frame(2047, method)
                for method in [
                    Channel.Open(),
                    Exchange.Declare(exchange=exchange, type="fanout", nowait=True),
                    Queue.Declare(queue=queue, nowait=True),
                    Queue.Bind(queue=queue, exchange=exchange, nowait=True),
                    Queue.Purge(queue=queue, nowait=True),
                    Basic.Get(queue=queue),
                    Basic.Consume(queue=queue, consumer_tag="t", nowait=True),
                ]
            ),
            *publish_frames(2047, exchange, "", b"m"),
        )
        for reply in Channel.OpenOk, Basic.GetEmpty, Basic.Deliver:
            wire.expect(2047, reply)
        wire.write(
            method_frame(2047, Basic.Cancel("t", nowait=True)),
            method_frame(2047, Exchange.Delete(exchange=exchange, nowait=True)),
            method_frame(2047, Queue.Delete(queue=queue, nowait=True)),
        )
        wire.expect_silence(2047)
        assert not broker.queue_exists(queue) and not broker.exchange_exists(exchange)

    def test_content_of_different_channels_and_heartbeats_may_interleave(self, broker):
        one, two, wire = broker.queue(), broker.queue(), broker.wire()
        wire.open_channel(2)
        wire.write(
            *itertools.chain(
                *zip(
                    publish_frames(1, "", one, b"abcdef", chunk=2),
                    itertools.repeat(frame(HEARTBEAT, 0)),
                    publish_frames(2, "", two, b"UVW", chunk=1),
                )
            )
        )
        broker.expect(one, "abcdef")
        broker.expect(two, "UVW")

    def test_bodies_are_split_for_the_frame_max_of_the_receiver(self, broker):
        queue, sender, receiver = broker.queue(), broker.wire(), broker.wire(frame_max=8192)
        receiver.consume(1, queue, no_ack=True)
        for size in 8184, 8185, 2 * 8184, 1_000_000:
            body = os.urandom(size)
            sender.publish(1, "", queue, body, chunk=131072 - FRAME_OVERHEAD)
            delivery = receiver.expect(1, Basic.Deliver)
            assert max(map(len, delivery.chunks)) <= 8192 - FRAME_OVERHEAD
            assert delivery.body == body

    def test_empty_body_has_no_body_frame(self, broker):
        queue, wire = broker.queue(), broker.wire()
        wire.consume(1, queue)
        wire.publish(1, "", queue, b"")
        assert wire.expect(1, Basic.Deliver).size == 0
        wire.expect_silence(1)

    def test_messages_may_be_16_mib_and_no_larger(self, broker):
        queue, wire = broker.queue(), broker.wire()
        wire.call(1, Confirm.Select(), Confirm.SelectOk)
        wire.publish(1, "", queue, bytes(16 << 20), chunk=131000)
        assert wire.confirms(1, [1]) == {1: True}
        wire.publish(1, "", queue, bytes((16 << 20) + 1), chunk=131000)
        wire.expect_close(1, 406)
        assert broker.depth(queue) == 1

    def test_every_field_type_keeps_its_tag_and_bytes(self, broker):
        values = {
            tag: tag.encode() + struct.pack(">" + layout, *value)
            for tag, layout, *value in [
                ("t", "B", 1),
                ("b", "b", -128),
                ("B", "B", 255),
                ("s", "h", -32768),
                ("u", "H", 65535),
                ("I", "i", -(2**31)),
                ("i", "I", 2**32 - 1),
                ("l", "q", -(2**63)),
                ("f", "f", 1.5),
                ("d", "d", -0.1),
                ("D", "BI", 2, 12345),
                ("T", "Q", 2**33),
                ("V", ""),
            ]
        }
        values["S"] = b"S" + sized(b"not utf-8 \xff\x00")
        values["x"] = b"x" + sized(bytes(range(256)))
        values["A"] = b"A" + sized(b"".join(values.values()))
        values["F"] = b"F" + table(dict(sorted(values.items())))
        values.update({"empty table": b"F" + table({}), "empty array": b"A" + sized(b"")})
        (queue, dead), wire = broker.dead_letter_pair(), broker.wire()
        wire.consume(1, queue)
        wire.consume(1, dead)
        wire.publish(1, "", queue, b"m", properties=headers_property(values))
        assert split_table(wire.expect(1, Basic.Deliver).raw_properties[2:]) == values
        wire.send(1, Basic.Reject(1, requeue=False))  # now the broker has to rewrite the table
        rewritten = split_table(wire.expect(1, Basic.Deliver).raw_properties[2:])
        assert {name: value for name, value in rewritten.items() if name[:2] != "x-"} == values


CONNECTION_ERRORS = {
    "bad frame end": (501, frame(HEARTBEAT, 0, end=0)),
    "unknown frame type": (501, frame(9, 1, b"?")),
    "oversize frame": (501, PUBLISH + header_frame(1, 9000) + frame(BODY, 1, bytes(9000))),
    "header without method": (505, header_frame(1, 1)),
    "body without header": (505, PUBLISH + frame(BODY, 1, b"m")),
    "method inside content": (505, PUBLISH + header_frame(1, 2) + frame(BODY, 1, b"m") + PUBLISH),
    "content on channel 0": (505, header_frame(0, 1)),
    "heartbeat on a channel": (505, frame(HEARTBEAT, 1)),
    "method on unopened channel": (504, method_frame(2, Basic.Qos())),
    "channel opened twice": (504, method_frame(1, Channel.Open())),
    "method only a server sends": (503, method_frame(1, Basic.QosOk())),
    "immediate flag": (540, b"".join(publish_frames(1, "", "k", b"m", immediate=True))),
    "prefetch size": (540, method_frame(1, Basic.Qos(prefetch_size=1))),
    "recover without requeue": (540, method_frame(1, Basic.Recover(requeue=False))),
    "flow off": (540, method_frame(1, Channel.Flow(active=False))),
}


@pytest.mark.parametrize("case", CONNECTION_ERRORS)
def test_connection_errors(broker, case):
    code, data = CONNECTION_ERRORS[case]
    wire = broker.wire(frame_max=8192)
    wire.write(data)
    wire.expect_close(0, code)
    broker.wire().round_trip(1)


def test_unknown_method_ends_that_connection_only(broker):
    wire = broker.wire()
    wire.write(frame(METHOD, 1, struct.pack(">HH", 60, 999)))
    wire.expect_refusal()
    broker.wire().round_trip(1)


class TestClosing:
    def test_failed_channel_ignores_everything_until_close_ok(self, broker):
        queue, wire = broker.queue(), broker.wire()
        wire.open_channel(2)
        wire.send(1, Queue.Declare(queue=broker.name(), passive=True))
        close = wire.expect_close(1, 404)
        assert (close.class_id, close.method_id) == (50, 10)
        wire.publish(1, "", queue, b"ignored")
        wire.send(1, Queue.Delete(queue=queue))
        wire.expect_silence(2)
        wire.send(1, Channel.CloseOk())
        wire.open_channel(1)
        wire.publish(1, "", queue, b"reopened")
        broker.expect(queue, "reopened")

    def test_method_on_a_closed_channel(self, broker):
        wire = broker.wire()
        wire.close_channel(1)
        wire.send(1, Basic.Qos())
        wire.expect_close(0, 504)

    def test_both_sides_close_a_channel_at_once(self, broker):
        wire = broker.wire()
        wire.write(
            method_frame(1, Basic.Ack(99)), method_frame(1, Channel.Close(200, "done", 0, 0))
        )
        wire.expect_close(1, 406)
        wire.expect(1, Channel.CloseOk)
        wire.send(1, Channel.CloseOk())
        wire.open_channel(1)
        wire.expect_silence(1)

    def test_both_sides_close_the_connection_at_once(self, broker):
        wire = broker.wire()
        wire.send(1, Basic.Qos(prefetch_size=1))
        wire.expect_close(0, 540)
        wire.call(0, Connection.Close(200, "done", 0, 0), Connection.CloseOk)

    def test_socket_is_closed_after_close_ok_and_nothing_in_between_takes_effect(self, broker):
        queue, wire = broker.queue(), broker.wire()
        wire.open_channel(2)
        wire.send(1, Basic.Qos(prefetch_size=1))
        wire.expect_close(0, 540)
        wire.publish(2, "", queue, b"ignored")
        wire.send(0, Connection.CloseOk())
        assert wire.read_to_end() == b""
        broker.expect(queue)

    def test_a_client_that_closes_gets_to_hang_up_first(self, broker):
        """Some clients take an end of stream right behind close-ok for a lost connection."""
        wire = broker.wire()
        wire.call(0, Connection.Close(200, "done", 0, 0), Connection.CloseOk)
        with pytest.raises(TimeoutError):
            wire.read_frame(0.2)

    def test_publishes_just_before_a_close_are_kept(self, broker):
        queue, wire = broker.queue(), broker.wire()
        sent = [str(n) for n in range(50)]
        wire.write(*(part for body in sent for part in publish_frames(1, "", queue, body.encode())))
        wire.close()
        broker.expect(queue, *sent)

    def test_half_sent_message_is_discarded(self, broker):
        queue, wire = broker.queue(), broker.wire()
        wire.publish(1, "", queue, b"whole")
        wire.round_trip(1)
        wire.write(*publish_frames(1, "", queue, b"half", chunk=2)[:-1])
        wire.drop()
        broker.expect(queue, "whole")

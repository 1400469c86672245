"""Clients that take without end: memory stays bounded, and the others are still served."""

import contextlib
import resource
import time

import pytest
from pika.spec import Basic, Connection, Queue

from backlog import MIB
from broker import eventually
from wire import (
    BODY,
    HEARTBEAT,
    PATIENCE,
    PROTOCOL_HEADER,
    frame,
    header_frame,
    method_frame,
    numbered,
)

FLOOD = 128 * MIB  # far more than the sockets' buffers hold
LEEWAY = 32 * MIB  # the growth that counts as bounded


def announce(channel, queue, size):
    return method_frame(channel, Basic.Publish(routing_key=queue)) + header_frame(channel, size)


def open_channels(wire, channels):
    for channel in channels:
        wire.open_channel(channel)


class TestOversizeMessages:
    def test_the_limit_is_configurable_and_exact(self, serve):
        broker = serve("limits: {message_size: 1KiB}").broker
        wire, queue = broker.holder()
        wire.publish(1, "", queue, bytes(1024))
        assert wire.expect(1, Basic.Deliver).size == 1024
        wire.publish(1, "", queue, bytes(1025))
        assert "1024" in wire.expect_close(1, 406).reply_text
        broker.expect(queue, "held*", "\0" * 1024 + "*")

    @pytest.mark.parametrize("size", [(1 << 32) + 1, 1 << 63, (1 << 64) - 1])
    def test_an_endless_message_is_refused_at_its_header_and_not_kept(self, serve, size):
        server = serve()
        wire, queue = server.broker.holder()
        wire.open_channel(2)
        with server.memory_grows_less_than(LEEWAY):
            wire.write(announce(1, queue, size))
            wire.expect_close(1, 406)
            for _ in range(FLOOD // 100_000):
                wire.write(frame(BODY, 1, bytes(100_000)))
            wire.round_trip(2)
        server.broker.expect(queue, "held*")

    def test_announcing_16_mib_on_2000_channels_takes_no_memory_from_others(self, serve):
        server, channels = serve(), range(2, 2002)
        wire, queue = server.broker.holder()
        open_channels(wire, channels)
        with server.memory_grows_less_than(LEEWAY):
            with contextlib.suppress(ConnectionError, EOFError):  # it may lose its connection
                wire.write(*(announce(channel, queue, 16 * MIB) for channel in channels))
                wire.send(1, Basic.Qos())
                wire.read()
            server.broker.expect_service()
        wire.drop()
        server.broker.expect(queue, "held*")

    def test_unfinished_messages_on_many_channels_cannot_pass_the_memory_limit(self, serve):
        server, channels = serve("limits: {memory: 16MiB, message_size: 4MiB}"), range(2, 102)
        wire, queue = server.broker.holder()
        open_channels(wire, channels)
        wire.write(*(announce(channel, queue, 4 * MIB) for channel in channels))
        with server.memory_grows_less_than(16 * MIB + LEEWAY):
            wire.flood(b"".join(frame(BODY, channel, bytes(8192)) for channel in channels), FLOOD)
        wire.reset()
        server.broker.expect(queue, "held*")
        server.broker.expect_service()


class TestClientsThatNeverRead:
    @pytest.mark.parametrize("size", [2048, 65536])
    @pytest.mark.parametrize("no_ack", [True, False], ids=["no-ack", "ack"])
    def test_deliveries_do_not_pile_up_for_a_consumer(self, serve, no_ack, size):
        server = serve()
        broker = server.broker
        queue, stuck, publisher = broker.queue(max_length=10), broker.wire(), broker.wire()
        stuck.consume(1, queue, no_ack=no_ack)
        with server.memory_grows_less_than(LEEWAY):
            for body in numbered(FLOOD // 2 // size, size):
                publisher.publish(1, "", queue, body, chunk=size)
            publisher.round_trip(1)
        assert broker.depth(queue) == 10
        broker.expect_service()

    def test_other_consumers_get_the_rest_and_in_the_end_all(self, broker):
        queue, stuck, reader, count = broker.queue(), broker.wire(), broker.wire(), 2000
        stuck.consume(1, queue)
        broker.wire().publish_all(1, queue, numbered(count, 16384))
        reader.consume(1, queue, no_ack=True)
        seen = [int(reader.expect(1, Basic.Deliver).body) for _ in range(count // 4)]
        stuck.drop()
        seen += [int(reader.expect(1, Basic.Deliver).body) for _ in range(count - len(seen))]
        assert sorted(seen) == list(range(count))
        reader.expect_silence(1)

    def test_replies_do_not_pile_up(self, serve):
        server = serve()
        wire, queue = server.broker.holder()
        declare = Queue.Declare(queue=server.broker.queue("q" * 255), passive=True)
        with server.memory_grows_less_than(LEEWAY):
            assert wire.flood(method_frame(1, declare), FLOOD) < FLOOD
            server.broker.expect_service()
        wire.reset()
        server.broker.expect(queue, "held*")

    @pytest.mark.parametrize("size", [2048, MIB])
    def test_small_requests_for_large_replies_do_not_pile_up(self, serve, size):
        server = serve()
        broker = server.broker
        queue, wire = broker.queue(), broker.wire()
        broker.fill(queue, "m" * size)
        again = method_frame(1, Basic.Get(queue=queue)) + method_frame(1, Basic.Recover(True))
        with server.memory_grows_less_than(LEEWAY):
            assert wire.flood(again, FLOOD) < FLOOD
            broker.expect_service()
        port = wire.socket.getsockname()[1]
        wire.reset()
        # Until then its requests may take the message.
        server.wait_for_log(f"closed peer=.*:{port}")
        broker.expect(queue, "m" * size + "*")

    @pytest.mark.moonhare_only
    def test_heartbeats_end_a_consumer_whose_socket_is_full(self, broker):
        queue, count = broker.queue(), 24
        broker.wire().publish_all(1, queue, numbered(count, MIB), chunk=100_000)
        broker.wire(heartbeat=1).consume(1, queue)
        eventually(lambda: broker.consumer_count(queue), 0)
        assert broker.depth(queue) == count


class TestSilentHandshake:
    def test_every_stage_is_bounded_and_an_open_connection_is_not(self, serve):
        broker = serve("limits: {handshake_timeout: 2s}").broker
        steps = [
            lambda wire: wire.write(PROTOCOL_HEADER[:4]),
            lambda wire: (wire.write(PROTOCOL_HEADER[4:]), wire.expect(0, Connection.Start)),
            lambda wire: wire.log_in(),
            lambda wire: wire.tune(),
        ]
        established, stalled = broker.wire(), []
        for count in range(len(steps) + 1):
            stalled.append(broker.socket())
            for step in steps[:count]:
                step(stalled[-1])
        broker.expect_service()
        for wire in stalled:
            wire.read_to_end()
        established.round_trip(1)

    def test_a_trickle_of_bytes_does_not_extend_it(self, serve):
        wire = serve("limits: {handshake_timeout: 1s}").broker.socket()
        wire.write(PROTOCOL_HEADER, frame(HEARTBEAT, 0, bytes(1000))[:7])
        with pytest.raises(ConnectionError):
            for _ in range(PATIENCE * 20):
                wire.write(b"\0")
                time.sleep(0.05)

    def test_the_default_is_ten_seconds(self, broker):
        start = time.monotonic()
        broker.socket().read_to_end(10 + PATIENCE)
        assert time.monotonic() - start > 9.5


class TestFileDescriptors:
    def test_running_out_harms_no_open_connection_and_passes(self, serve):
        server = serve(rlimits={resource.RLIMIT_NOFILE: (64, 64)})
        broker = server.broker
        bystander, queue = broker.holder()
        crowd = [broker.socket() for _ in range(100)]
        server.wait_for_log("(?i:descriptor|open files)")
        assert server.cpu_seconds_during(1) < 0.2, "the broker spins on accept"
        assert len(server.log.splitlines()) < 200
        bystander.publish(1, "", queue, b"meanwhile")
        assert bystander.expect(1, Basic.Deliver).body == b"meanwhile"
        for wire in crowd:
            wire.drop()
        eventually(lambda: greets(broker.socket()), True)
        broker.expect_service()

    def test_a_low_soft_limit_is_raised(self, serve):
        broker = serve(rlimits={resource.RLIMIT_NOFILE: (64, 512)}).broker
        for wire in [broker.wire() for _ in range(200)]:
            wire.round_trip(1)


def greets(wire):
    with contextlib.suppress(ConnectionError, EOFError), contextlib.closing(wire.socket):
        return bool(wire.start())
    return False

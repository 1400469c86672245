"""Under the memory alarm and the disk alarm publishers wait, and nothing else does."""

import time

import pytest
from pika.spec import Basic, Channel, Queue, Tx

from backlog import MIB, Publisher, expect_numbers, fill
from broker import eventually, get
from wire import HEARTBEAT, PATIENCE, method_frame, numbered, publish_frames

LIMIT, SIZE = 16 * MIB, 32768


@pytest.fixture
def server(serve):
    return serve("limits: {memory: 16MiB}")


class DiskAlarm:
    reason = "low on disk"

    def __init__(self, server):
        self.server = server

    def raise_(self):
        self.server.reconfigure("limits: {memory: 16MiB, disk_free: 500TiB}")

    def clear(self):
        self.server.reconfigure("limits: {memory: 16MiB}")


class MemoryAlarm:
    """Queued messages go to disk, so it takes open transactions."""

    reason = "low on memory"

    def __init__(self, server):
        self.queue, self.wires = server.broker.queue(), [server.broker.wire() for _ in range(3)]
        for wire in self.wires:
            wire.call(1, Tx.Select(), Tx.SelectOk)

    def raise_(self):
        for wire in self.wires:
            wire.publish(1, "", self.queue, bytes(LIMIT * 3 // 8))
            wire.round_trip(1)

    def clear(self):
        for wire in self.wires:
            wire.call(1, Tx.Rollback(), Tx.RollbackOk)


@pytest.fixture(params=[DiskAlarm, MemoryAlarm])
def alarm(request, server):
    return request.param(server)


def test_publishers_wait_consumers_go_on_and_nothing_is_lost(server, alarm):
    broker = server.broker
    publisher = Publisher(broker)
    publisher.publish_confirmed(100)
    alarm.raise_()
    assert publisher.expect_block() == alarm.reason
    for _ in range(10):
        publisher.publish(size=10)
    expect_numbers(broker, publisher.queue, range(100))
    time.sleep(0.1)
    assert broker.depth(publisher.queue) == 0
    alarm.clear()
    publisher.expect_release()
    expect_numbers(broker, publisher.queue, range(100, 111))


def test_the_alarm_comes_and_goes_again_and_again(server, alarm):
    publisher = Publisher(server.broker)
    for _ in range(3):
        alarm.raise_()
        publisher.expect_block()
        assert server.broker.ch.queue_purge(publisher.queue).method.message_count == 0
        alarm.clear()
        publisher.expect_release()
        assert server.broker.ch.queue_delete(publisher.queue).method.message_count == 1
        server.broker.queue(publisher.queue)


def test_a_client_is_blocked_by_its_first_publish_only(server, alarm):
    alarm.raise_()
    publisher = Publisher(server.broker)
    publisher.wire.expect_silence(1)
    publisher.expect_block()
    alarm.clear()
    publisher.expect_release()
    assert server.broker.depth(publisher.queue) == 1


def test_a_client_without_the_capability_is_held_back_but_not_told(server, alarm):
    plain = Publisher(server.broker, capabilities={})
    alarm.raise_()
    for _ in range(3):
        plain.publish(size=10)
    time.sleep(0.2)
    assert server.broker.depth(plain.queue) == 0
    alarm.clear()
    assert plain.wire.confirms(1, [1, 2, 3]) == {1: True, 2: True, 3: True}
    plain.wire.expect_silence(1)


def test_a_blocked_flood_costs_no_memory_and_no_cpu(server, alarm):
    queue, wire = server.broker.queue(), server.broker.wire()
    message = b"".join(publish_frames(1, "", queue, bytes(16)))
    with server.memory_grows_less_than(2 * LIMIT):
        alarm.raise_()
        assert wire.flood(message, 16 * LIMIT) < 16 * LIMIT
    assert server.cpu_seconds_during(0.5) < 0.05


@pytest.mark.parametrize("count, size", [(300_000, 16), (4000, SIZE)])
def test_a_flood_into_a_queue_stays_within_the_limit_and_loses_nothing(server, count, size):
    queue = server.broker.queue()
    with server.memory_grows_less_than(LIMIT + 8 * MIB):  # freed blocks wait for reuse, uncounted
        fill(server.broker, queue, range(count), size, persistent=False)
        expect_numbers(server.broker, queue, range(count), size)


def test_heartbeats_go_on_and_do_not_end_a_blocked_publisher(server):
    alarm, publisher = DiskAlarm(server), Publisher(server.broker, heartbeat=1)
    alarm.raise_()
    publisher.expect_block()
    until, beats = time.monotonic() + 4, 0
    while time.monotonic() < until:
        beats += publisher.wire.read_frame()[0] == HEARTBEAT
    assert beats >= 2
    alarm.clear()
    publisher.expect_release()
    publisher.wire.round_trip(1)


@pytest.mark.parametrize("ending", ["drop", "reset"])
def test_the_hang_up_of_a_blocked_publisher_is_noticed(server, alarm, ending):
    broker = server.broker
    publisher, held, private = Publisher(broker), broker.queue(), broker.name()
    publisher.wire.open_channel(2)
    publisher.wire.call(2, Queue.Declare(queue=private, exclusive=True), Queue.DeclareOk)
    broker.wire().publish_all(1, held, [b"held"])
    publisher.wire.call(2, Basic.Get(queue=held), Basic.GetOk)
    alarm.raise_()
    publisher.expect_block()
    publisher.publish(size=10)  # the end of the stream now lies behind bytes that nobody reads
    getattr(publisher.wire, ending)()
    eventually(lambda: broker.queue_exists(private), False)
    broker.expect(held, "held*")


def test_a_message_that_has_started_may_finish(server, alarm):
    broker = server.broker
    queue, wire = broker.queue(), broker.wire()
    wire.open_channel(2)
    frames = publish_frames(1, "", queue, bytes(MIB))
    wire.write(*frames[:3])
    wire.round_trip(2)
    alarm.raise_()
    Publisher(broker).expect_block()
    wire.write(*frames[3:])
    eventually(lambda: broker.depth(queue), 1)
    assert get(broker.ch, queue).data == bytes(MIB)


def test_unfinished_messages_raise_the_memory_alarm_until_their_senders_go(server):
    broker = server.broker
    publisher, wires = Publisher(broker), [broker.wire() for _ in range(3)]
    for wire in wires:
        wire.open_channel(2)
        wire.write(*publish_frames(1, "", publisher.queue, bytes(LIMIT * 3 // 8))[:-1])
        wire.round_trip(2)
    assert publisher.expect_block() == MemoryAlarm.reason
    for wire in wires:
        wire.drop()
    publisher.expect_release()
    assert "memory is short" not in server.log, "their hang-ups were not noticed"
    assert broker.depth(publisher.queue) == 1


class TestTransactions:
    def publish(self, wire, queue, total):
        for body in numbered(total // SIZE, SIZE):
            wire.publish(1, "", queue, body)

    def test_one_that_outgrows_half_the_limit_fails_instead_of_waiting_for_itself(self, server):
        broker = server.broker
        queue, wire = broker.queue(), broker.wire()
        wire.call(1, Tx.Select(), Tx.SelectOk)
        self.publish(wire, queue, 2 * LIMIT)
        assert "transaction" in wire.expect_close(1, 406).reply_text
        wire.send(1, Channel.CloseOk())
        wire.open_channel(1)
        assert broker.depth(queue) == 0
        broker.expect_service()

    def test_idle_ones_that_keep_the_alarm_up_lose_their_connection(self, server):
        broker, share = server.broker, LIMIT * 3 // 8
        queue, wires = broker.queue(), [broker.wire() for _ in range(3)]
        for wire in wires:
            wire.call(1, Tx.Select(), Tx.SelectOk)
        larger, smaller, busy = wires
        for wire, total in (larger, share + MIB), (smaller, share - MIB):
            self.publish(wire, queue, total)
            wire.round_trip(1)
        message = b"".join(publish_frames(1, "", queue, bytes(SIZE)))
        busy.socket.settimeout(3 * PATIENCE)
        busy.socket.sendall(message * (share // SIZE) + method_frame(1, Tx.Commit()))
        assert isinstance(busy.read(3 * PATIENCE).method, Tx.CommitOk)
        larger.expect_close(0, 506)
        smaller.round_trip(1)
        assert broker.depth(queue) == share // SIZE

    def test_commit_and_rollback_give_the_allowance_back(self, server):
        broker = server.broker
        queue, wire = broker.queue(), broker.wire()
        wire.call(1, Tx.Select(), Tx.SelectOk)
        for end, reply, kept in [
            (Tx.Commit, Tx.CommitOk, 128),
            (Tx.Rollback, Tx.RollbackOk, 0),
        ] * 3:
            self.publish(wire, queue, 128 * SIZE)
            wire.call(1, end(), reply)
            assert broker.ch.queue_purge(queue).method.message_count == kept

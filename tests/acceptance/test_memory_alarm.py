"""At the memory limit publishers wait, and nothing else does."""

import time

import pytest
from pika.spec import Basic, Channel, Confirm, Connection, Queue, Tx

from broker import eventually, get
from wire import CAPABILITIES, HEARTBEAT, PATIENCE, method_frame, numbered, publish_frames

MIB = 1 << 20
LIMIT, SIZE = 16 * MIB, 32768
NOTIFIED = {**CAPABILITIES, "connection.blocked": True}


@pytest.fixture
def server(serve):
    return serve("limits: {memory: 16MiB}")


class Publisher:
    """Publishes numbered messages in confirm mode, and follows the broker's notifications."""

    def __init__(self, broker, capabilities=NOTIFIED, **handshake):
        self.queue, self.wire = broker.queue(), broker.wire(capabilities=capabilities, **handshake)
        self.wire.call(1, Confirm.Select(), Confirm.SelectOk)
        self.sent, self.confirmed, self.blocked = 0, 0, False

    def publish(self, size=SIZE):
        self.wire.publish(1, "", self.queue, str(self.sent).encode().ljust(size))
        self.sent += 1

    def read_until(self, done):
        while not done():
            method = self.wire.read().method
            if isinstance(method, Basic.Ack):
                self.confirmed = method.delivery_tag
                continue
            assert type(method) is (Connection.Unblocked if self.blocked else Connection.Blocked)
            assert self.blocked or "memory" in method.reason
            self.blocked = not self.blocked

    def publish_until_blocked(self):
        for _ in range(2 * LIMIT // SIZE):
            self.publish()
            self.read_until(lambda: self.blocked or self.confirmed == self.sent)
            if self.blocked:
                return
        pytest.fail("twice the limit was taken")

    def expect_release(self):
        self.read_until(lambda: not self.blocked and self.confirmed == self.sent)


def test_publisher_waits_until_a_consumer_has_made_room_and_nothing_is_lost(server):
    broker = server.broker
    publisher = Publisher(broker)
    publisher.publish_until_blocked()
    taken = publisher.sent
    assert taken * SIZE > LIMIT // 2
    for _ in range(10):
        publisher.publish(size=10)
    time.sleep(0.2)
    assert broker.depth(publisher.queue) <= taken

    consumer = broker.wire()
    consumer.call(1, Basic.Qos(prefetch_count=10), Basic.QosOk)
    consumer.consume(1, publisher.queue)
    for number in range(publisher.sent):
        delivery = consumer.expect(1, Basic.Deliver)
        assert int(delivery.body) == number
        consumer.send(1, Basic.Ack(delivery.method.delivery_tag))
    publisher.expect_release()


@pytest.mark.parametrize("remedy", ["queue_purge", "queue_delete"])
def test_the_alarm_comes_and_goes_again_and_again(server, remedy):
    broker = server.broker
    publisher = Publisher(broker)
    for _ in range(3):
        broker.queue(publisher.queue)
        publisher.publish_until_blocked()
        getattr(broker.ch, remedy)(publisher.queue)
        publisher.expect_release()


def test_a_second_publisher_is_blocked_by_its_first_publish_only(server):
    broker = server.broker
    first = Publisher(broker)
    first.publish_until_blocked()
    second = Publisher(broker)
    second.wire.expect_silence(1)
    second.publish()
    second.read_until(lambda: second.blocked)
    broker.ch.queue_purge(first.queue)
    second.expect_release()
    assert broker.depth(second.queue) == 1


def test_a_client_without_the_capability_is_held_back_but_not_told(server):
    broker = server.broker
    first, plain = Publisher(broker), Publisher(broker, capabilities={})
    first.publish_until_blocked()
    for _ in range(3):
        plain.publish(size=10)
    time.sleep(0.2)
    assert broker.depth(plain.queue) < 3
    broker.ch.queue_purge(first.queue)
    assert plain.wire.confirms(1, [1, 2, 3]) == {1: True, 2: True, 3: True}
    plain.wire.expect_silence(1)


@pytest.mark.parametrize("size", [16, SIZE])
def test_a_flood_stops_near_the_limit_and_then_costs_no_cpu(server, size):
    queue, wire = server.broker.queue(), server.broker.wire()
    message = b"".join(publish_frames(1, "", queue, bytes(size)))
    with server.memory_grows_less_than(2 * LIMIT):
        assert wire.flood(message, 16 * LIMIT) < 16 * LIMIT
    assert server.cpu_seconds_during(1) < 0.2


def test_heartbeats_go_on_and_do_not_end_a_blocked_publisher(server):
    publisher = Publisher(server.broker, heartbeat=1)
    publisher.publish_until_blocked()
    publisher.publish(size=10)
    until, beats = time.monotonic() + 4, 0
    while time.monotonic() < until:
        beats += publisher.wire.read_frame()[0] == HEARTBEAT
    assert beats >= 2
    server.broker.ch.queue_purge(publisher.queue)
    publisher.expect_release()
    publisher.wire.round_trip(1)


@pytest.mark.parametrize("ending", ["drop", "reset"])
def test_the_hang_up_of_a_blocked_publisher_is_noticed(server, ending):
    broker = server.broker
    publisher, held, private = Publisher(broker), broker.queue(), broker.name()
    publisher.wire.open_channel(2)
    publisher.wire.call(2, Queue.Declare(queue=private, exclusive=True), Queue.DeclareOk)
    broker.wire().publish_all(1, held, [b"held"])
    publisher.wire.call(2, Basic.Get(queue=held), Basic.GetOk)
    publisher.publish_until_blocked()
    publisher.publish(size=10)  # the end of the stream now lies behind bytes that nobody reads
    getattr(publisher.wire, ending)()
    eventually(lambda: broker.queue_exists(private), False)
    broker.expect(held, "held*")


def test_a_message_that_has_started_may_finish(server):
    broker = server.broker
    publisher, queue, wire = Publisher(broker), broker.queue(), broker.wire()
    wire.open_channel(2)
    frames = publish_frames(1, "", queue, bytes(MIB))
    wire.write(*frames[:3])
    wire.round_trip(2)
    publisher.publish_until_blocked()
    wire.write(*frames[3:])
    eventually(lambda: broker.depth(queue), 1)
    assert get(broker.ch, queue).data == bytes(MIB)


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

    @pytest.mark.time_limit(40)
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

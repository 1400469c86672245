"""Numbered messages in bulk: pika is too slow for backlogs that are large enough to matter."""

import itertools

import pytest
from pika.spec import Basic, Confirm, Connection

from wire import BODY, CAPABILITIES, frame, publish_frames

KIB, MIB = 1 << 10, 1 << 20
PERSISTENT = b"\x10\x00\x02"  # the properties: only delivery_mode
NOTIFIED = {**CAPABILITIES, "connection.blocked": True}

both_endings = pytest.mark.parametrize("ending", ["stop", "kill"])


def body_of(number, size):
    """Every part of it depends on the number, and it can be found in a file."""
    word = b"<%d>" % number
    return (word * (size // len(word) + 1))[:size]


def number_of(body):
    return int(body[1 : body.index(b">")])


def send(broker, routed_numbers, size, persistent=True, exchange=""):
    """Publishes (key, number) pairs, and returns when all are confirmed."""
    wire, heads, count = broker.wire(), {}, 0
    properties = PERSISTENT if persistent else b"\0\0"
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    routed_numbers = iter(routed_numbers)
    while some := list(itertools.islice(routed_numbers, 1 + MIB // (size + 100))):
        frames = []
        for key, number in some:
            if key not in heads:
                parts = publish_frames(1, exchange, key, bytes(size), properties)
                heads[key] = parts[0] + parts[1]
            frames += heads[key], frame(BODY, 1, body_of(number, size))
        wire.write(*frames)
        count += len(some)
    while count and wire.expect(1, Basic.Ack).method.delivery_tag < count:
        pass
    wire.close()


def fill(broker, key, numbers, size=100, **options):
    send(broker, ((key, number) for number in numbers), size, **options)


def receive(wire, count, size=None, ack=True):
    """The next deliveries, as (number, redelivered). Their bodies must be whole."""
    received = []
    while len(received) < count:
        deliveries = wire.read_deliveries()
        for _, redelivered, body in deliveries:
            received.append((number_of(body), redelivered))
            assert body == body_of(received[-1][0], size or len(body))
        if ack:
            wire.send(1, Basic.Ack(deliveries[-1][0], multiple=True))
    return received


def take_all(broker, queue, size=None):
    """Consumes and acknowledges what is in the queue. Returns it as `receive` does."""
    count, wire = broker.depth(queue), broker.wire()
    wire.call(1, Basic.Qos(prefetch_count=2000), Basic.QosOk)
    wire.consume(1, queue)
    received = receive(wire, count, size)
    wire.close()
    return received


def numbers_in(broker, queue, size=None):
    return [number for number, _ in take_all(broker, queue, size)]


def expect_same(found, expected):
    """As ==, with a short report on long lists."""
    found, expected = list(found), list(expected)
    if found != expected:
        pairs = enumerate(itertools.zip_longest(found, expected))
        at = next(index for index, (one, other) in pairs if one != other)
        pytest.fail(
            f"{len(found)} found, {len(expected)} expected; from index {at} on, "
            f"{found[at : at + 5]} instead of {expected[at : at + 5]}"
        )


def expect_numbers(broker, queue, numbers, size=None):
    expect_same(numbers_in(broker, queue, size), numbers)


class Publisher:
    """Publishes numbered messages in confirm mode, and follows the broker's notifications."""

    def __init__(self, broker, capabilities=NOTIFIED, **handshake):
        self.queue = broker.queue(durable=True)
        self.wire = broker.wire(capabilities=capabilities, **handshake)
        self.wire.call(1, Confirm.Select(), Confirm.SelectOk)
        self.sent, self.confirmed, self.blocked = 0, 0, None

    def publish(self, size=32 * KIB, properties=PERSISTENT):
        self.wire.publish(1, "", self.queue, body_of(self.sent, size), properties=properties)
        self.sent += 1

    def read_until(self, done):
        while not done():
            method = self.wire.read().method
            if isinstance(method, Basic.Ack):
                self.confirmed = method.delivery_tag
                continue
            assert type(method) is (Connection.Unblocked if self.blocked else Connection.Blocked)
            self.blocked = None if self.blocked else method.reason

    def publish_confirmed(self, count, **options):
        """Each waits for the confirm of the one before. Stops early if it is blocked."""
        for _ in range(count):
            self.publish(**options)
            self.read_until(lambda: self.blocked or self.confirmed == self.sent)
            if self.blocked:
                return

    def expect_block(self, within=1, **options):
        """One of so many publishes is blocked. Returns the reason."""
        self.publish_confirmed(within, **options)
        assert self.blocked
        return self.blocked

    def expect_release(self):
        self.read_until(lambda: not self.blocked and self.confirmed == self.sent)

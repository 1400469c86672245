"""A pika client that names, tracks and removes what a test creates."""

import contextlib
import signal
import time
import uuid
from dataclasses import dataclass

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker
from pika.spec import Basic

from wire import PATIENCE, QUIET, REPLY_NAMES, Wire

TEST_LIMIT = 60

both_queue_types = pytest.mark.parametrize("queue_type", ["classic", "quorum"])


@dataclass
class Message:
    method: object
    properties: pika.BasicProperties
    data: bytes

    @property
    def body(self):
        return self.data.decode(errors="replace")

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def redelivered(self):
        return self.method.redelivered

    @property
    def headers(self):
        return self.properties.headers or {}

    @property
    def route(self):
        return self.method.exchange, self.method.routing_key

    @property
    def deaths(self):
        """The x-death header as (queue, reason, count) triples."""
        return [(d["queue"], d["reason"], d["count"]) for d in self.headers.get("x-death", [])]


def bodies(messages):
    return [message.body for message in messages]


def flagged(messages):
    """Bodies, each followed by "*" if its redelivered flag is set."""
    return [message.body + "*" * message.redelivered for message in messages]


def x_arguments(**options):
    """max_length=1 becomes {"x-max-length": 1}."""
    return {"x-" + name.replace("_", "-"): value for name, value in options.items()}


def eventually(probe, expected):
    deadline = time.monotonic() + PATIENCE
    while (seen := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert seen == expected


def round_trip(channel):
    """Returns once the broker has read all that was sent on the channel, or raises its error."""
    channel.exchange_declare("amq.direct", passive=True)


def get(channel, queue, auto_ack=False):
    method, properties, data = channel.basic_get(queue, auto_ack=auto_ack)
    return Message(method, properties, data) if method else None


@contextlib.contextmanager
def _closed_by_broker(kind, code):
    with pytest.raises(kind) as caught:
        yield
    assert caught.value.reply_code == code, caught.value.reply_text
    assert caught.value.reply_text.startswith(REPLY_NAMES[code])


@contextlib.contextmanager
def channel_error(code, channel):
    """The block must make the broker close this channel, and not its connection."""
    with _closed_by_broker(ChannelClosedByBroker, code):
        yield channel
        round_trip(channel)
    assert channel.connection.is_open


@contextlib.contextmanager
def connection_error(code, channel):
    """The block must make the broker close the whole connection."""
    with _closed_by_broker(ConnectionClosedByBroker, code):
        yield channel
        round_trip(channel)


def pump(connection, until):
    deadline = time.monotonic() + PATIENCE
    while not until() and time.monotonic() < deadline:
        connection.process_data_events(0.005)


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel = channel
        self.inbox = []
        self.tag = channel.basic_consume(queue, self._on_message, **options)

    def _on_message(self, _channel, method, properties, data):
        self.inbox.append(Message(method, properties, data))

    def next(self):
        pump(self.channel.connection, lambda: self.inbox)
        assert self.inbox, "no delivery arrived"
        return self.inbox.pop(0)

    def take(self, count):
        """Waits for `count` deliveries and a moment longer; returns everything that arrived."""
        pump(self.channel.connection, lambda: len(self.inbox) >= count)
        round_trip(self.channel)
        self.channel.connection.sleep(QUIET)
        arrived, self.inbox = self.inbox, []
        return arrived

    def expect(self, *expected):
        """Exactly these deliveries arrive, written as by `flagged`. No arguments: none does."""
        arrived = self.take(len(expected))
        assert flagged(arrived) == list(expected)
        return arrived

    def cancel(self):
        self.channel.basic_cancel(self.tag)


class Broker:
    def __init__(self, url):
        self.url = url
        self.parameters = pika.URLParameters(url)
        self._prefix = "acc-" + uuid.uuid4().hex[:12]
        self._serial = 0
        self._queues, self._exchanges, self._connections, self._wires = [], [], [], []
        self.connection = self.connect()
        # In confirm mode, so a message has reached its queues when `publish` returns.
        self.ch = self.channel(confirm=True)

    def connect(self):
        self._connections.append(pika.BlockingConnection(self.parameters))
        return self._connections[-1]

    def channel(self, confirm=False, prefetch=0, connection=None):
        channel = (connection or self.connection).channel()
        if confirm:
            channel.confirm_delivery()
        if prefetch:
            channel.basic_qos(prefetch_count=prefetch)
        return channel

    def foreign_channel(self, **options):
        """A channel on a connection of its own."""
        return self.channel(connection=self.connect(), **options)

    def tx_channel(self, **options):
        channel = self.channel(**options)
        channel.tx_select()
        return channel

    def socket(self):
        """A connected socket on which nothing has been sent."""
        self._wires.append(Wire(self.parameters))
        return self._wires[-1]

    def wire(self, **handshake):
        """A frame-level connection with channel 1 open."""
        wire = self.socket()
        wire.handshake(**handshake)
        wire.open_channel(1)
        return wire

    def name(self):
        self._serial += 1
        return f"{self._prefix}-{self._serial}"

    def queue_name(self, name=None):
        """A name that is deleted as a queue after the test."""
        self._queues.append(name or self.name())
        return self._queues[-1]

    def exchange_name(self, name=None):
        """A name that is deleted as an exchange after the test."""
        self._exchanges.append(name or self.name())
        return self._exchanges[-1]

    def queue(self, name=None, durable=False, exclusive=False, auto_delete=False, **options):
        """Declares a queue; `options` are its x- arguments."""
        name = name or self.queue_name()
        durable = durable or options.get("queue_type") == "quorum"
        self.ch.queue_declare(
            name,
            durable=durable,
            exclusive=exclusive,
            auto_delete=auto_delete,
            arguments=x_arguments(**options),
        )
        return name

    def exchange(self, kind, name=None, **options):
        name = name or self.exchange_name()
        self.ch.exchange_declare(name, kind, **options)
        return name

    def bound_queue(self, exchange, *keys, arguments=None, **options):
        queue = self.queue(**options)
        for key in keys or [""]:
            self.ch.queue_bind(queue, exchange, key, arguments)
        return queue

    def dead_letter_pair(self, **options):
        """A queue, and the queue that it dead-letters into through the default exchange."""
        dead = self.queue(durable=options.get("durable", False))
        return self.queue(dead_letter_exchange="", dead_letter_routing_key=dead, **options), dead

    def publish(self, exchange, key, body, mandatory=False, **properties):
        self.ch.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def publish_keys(self, exchange, keys):
        """One message per routing key, with the key as its body."""
        for key in keys:
            self.publish(exchange, key, key)

    def fill(self, queue, *messages, **properties):
        for body in messages:
            self.publish("", queue, body, **properties)

    def consume(self, queue, channel=None, prefetch=0, **options):
        return Consumer(channel or self.channel(prefetch=prefetch), queue, **options)

    def depth(self, queue):
        return self.ch.queue_declare(queue, passive=True).method.message_count

    def consumer_count(self, queue):
        return self.ch.queue_declare(queue, passive=True).method.consumer_count

    def drain(self, queue):
        """Removes and returns what is ready now."""
        return list(iter(lambda: get(self.ch, queue, auto_ack=True), None))

    def contents(self, queue):
        return flagged(self.drain(queue))

    def expect(self, queue, *expected):
        """The queue comes to hold exactly these messages, written as by `flagged`. Empties it."""
        eventually(lambda: self.depth(queue), len(expected))
        time.sleep(QUIET)
        messages = self.drain(queue)
        assert flagged(messages) == list(expected)
        return messages

    def expect_service(self):
        """A new connection can declare, publish and consume."""
        queue, wire = self.queue(), self.wire()
        wire.consume(1, queue, no_ack=True)
        wire.publish(1, "", queue, b"still there")
        assert wire.expect(1, Basic.Deliver).body == b"still there"
        wire.close()

    def holder(self, **handshake):
        """A wire with one unacknowledged message, "held", and the queue that it came from."""
        queue, wire = self.queue(), self.wire(**handshake)
        wire.consume(1, queue)
        wire.publish(1, "", queue, b"held")
        wire.expect(1, Basic.Deliver)
        return wire, queue

    def _exists(self, declare, name):
        channel = self.channel()
        try:
            getattr(channel, declare)(name, passive=True)
        except ChannelClosedByBroker as error:
            assert error.reply_code in (404, 405)
            return error.reply_code == 405
        channel.close()
        return True

    def queue_exists(self, name):
        return self._exists("queue_declare", name)

    def exchange_exists(self, name):
        return self._exists("exchange_declare", name)

    def disconnect(self):
        for wire in self._wires:
            wire.drop()
        with contextlib.suppress(pytest.fail.Exception), time_limit(PATIENCE):
            for connection in self._connections:
                with contextlib.suppress(AMQPError):
                    connection.close()

    def delete_created(self):
        with pika.BlockingConnection(self.parameters) as connection:
            channel = connection.channel()
            for delete, names in (
                ("queue_delete", self._queues),
                ("exchange_delete", self._exchanges),
            ):
                for name in names:
                    try:
                        getattr(channel, delete)(name)
                    except ChannelClosedByBroker:
                        channel = connection.channel()


@contextlib.contextmanager
def time_limit(seconds):
    """pika waits for replies without a limit, so an alarm bounds those waits. It may nest."""

    def expired(_signal, _frame):
        pytest.fail(f"still waiting for the broker after {seconds} s")

    previous = signal.signal(signal.SIGALRM, expired)
    # It repeats, as pika may swallow the failure.
    outer = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *outer)
        signal.signal(signal.SIGALRM, previous)

"""Malformed input costs its sender the connection, and nobody else anything."""

import contextlib
import random
import socket
import struct

import pytest
from pika import BasicProperties
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from wire import (
    BODY,
    CAPABILITIES,
    HEADER,
    HEARTBEAT,
    METHOD,
    PROTOCOL_HEADER,
    WithRawArguments,
    frame,
    header_frame,
    method_frame,
    publish_frames,
    sized,
    table,
)

UNREADABLE = 501, 502  # frame error or syntax error
PUBLISH = method_frame(1, Basic.Publish(routing_key="nowhere in particular"))


def nested(tag, depth):
    """A table whose one value is a table or an array in a table or an array in ..."""
    value = b"V"
    for _ in range(depth):
        value = tag + sized((b"\1n" if tag == b"F" else b"") + value)
    return table({"n": value})


BAD_TABLES = {
    "length cut short": b"\0\0",
    "longer than its frame": struct.pack(">I", 1000) + b"\1nV",
    "length of 4 GiB": b"\xff\xff\xff\xff\1nV",
    "name cut short": sized(b"\x09n"),
    "no value": sized(b"\1n"),
    "integer cut short": table({"n": b"l\0\0\0"}),
    "string longer than its table": table({"n": b"S\0\0\0\x09abc"}),
    "string of 4 GiB": table({"n": b"S\xff\xff\xff\xffabc"}),
    "unknown tag": table({"n": b"?\0\0\0\0"}),
    "unknown tag in an array": table({"n": b"A" + sized(b"V?")}),
    "array longer than its table": table({"n": b"A\0\0\0\x09V"}),
    "item that overruns its array": table({"n": b"A" + sized(b"I\0\0"), "pad": b"V"}),
    "inner table cut short": table({"n": b"F" + sized(b"\1nI\0"), "pad": b"V"}),
    "tables 10,000 deep": nested(b"F", 10_000),
    "arrays 10,000 deep": nested(b"A", 10_000),
}
TABLE_PLACES = {
    "headers": lambda raw: PUBLISH + header_frame(1, 0, b"\x20\x00" + raw),
    "queue.declare": lambda raw: method_frame(1, WithRawArguments(Queue.Declare(), raw)),
    "queue.bind": lambda raw: method_frame(
        1, WithRawArguments(Queue.Bind(exchange="amq.headers"), raw)
    ),
}
BAD_FRAMES = {
    "method without ids": frame(METHOD, 1, b"\0\x3c"),
    "empty method": frame(METHOD, 1),
    "method cut short": frame(METHOD, 1, struct.pack(">IH", Basic.Ack.INDEX, 0)),
    "name longer than its method": frame(METHOD, 1, struct.pack(">IHB", Basic.Get.INDEX, 0, 200)),
    "publish cut short": frame(METHOD, 1, struct.pack(">IHBB", Basic.Publish.INDEX, 0, 0, 9)),
    "frame of 4 GiB": struct.pack(">BHI", BODY, 1, 0xFFFFFFFF) + bytes(16),
    "content header cut short": PUBLISH + frame(HEADER, 1, b"\0\x3c\0\0\0"),
    "no property flags": PUBLISH + header_frame(1, 0, b""),
    "flag without its property": PUBLISH + header_frame(1, 0, b"\x80\x00"),
    "string property cut short": PUBLISH + header_frame(1, 0, b"\x80\x00\x09abc"),
    "timestamp cut short": PUBLISH + header_frame(1, 0, b"\x00\x40\0\0\0\0"),
    "bytes after the properties": PUBLISH + header_frame(1, 0, b"\x10\x00\x01more"),
    "flags that never end": PUBLISH + header_frame(1, 0, b"\x00\x01" * 100),
}
OUT_OF_PLACE = {
    "two content headers": PUBLISH + header_frame(1, 2) * 2,
    "header of another class": PUBLISH + header_frame(1, 0, class_id=50),
    "heartbeat on a channel": frame(HEARTBEAT, 1),
    "channel method on channel 0": method_frame(0, Basic.Qos()),
    "connection method on a channel": method_frame(1, Connection.TuneOk()),
    "connection opened twice": method_frame(0, Connection.Open("/")),
    "second protocol header": PROTOCOL_HEADER * 2,
}


@contextlib.contextmanager
def offender(broker):
    """A wire that will lose its connection: what it held must return, and others be served."""
    wire, queue = broker.holder()
    yield wire
    broker.expect(queue, "held*")
    broker.expect_service()


@pytest.mark.moonhare_only
@pytest.mark.parametrize("place", TABLE_PLACES)
@pytest.mark.parametrize("case", BAD_TABLES)
def test_bad_table(broker, case, place):
    with offender(broker) as wire:
        wire.write(TABLE_PLACES[place](BAD_TABLES[case]))
        wire.expect_close(0, *UNREADABLE)


def test_tables_as_deep_as_real_ones_get_pass_through(broker):
    queue, wire, properties = broker.queue(), broker.wire(), b"\x20\x00" + nested(b"F", 16)
    wire.consume(1, queue)
    wire.publish(1, "", queue, b"m", properties=properties)
    assert wire.expect(1, Basic.Deliver).raw_properties == properties


@pytest.mark.moonhare_only
@pytest.mark.parametrize("case", BAD_FRAMES)
def test_bad_frame(broker, case):
    with offender(broker) as wire:
        wire.write(BAD_FRAMES[case])
        wire.expect_close(0, *UNREADABLE)


@pytest.mark.moonhare_only
def test_body_longer_than_announced(broker):
    with offender(broker) as wire:
        wire.write(PUBLISH, header_frame(1, 2), frame(BODY, 1, b"three"))
        wire.expect_close(0, 501, 505)


@pytest.mark.parametrize("case", OUT_OF_PLACE)
def test_frame_out_of_place(broker, case):
    with offender(broker) as wire:
        wire.write(OUT_OF_PLACE[case])
        wire.expect_close(0, 501, 503, 504, 505)


def start_ok(properties=b"\0\0\0\0", mechanism=b"PLAIN", response=b"\0guest\0guest"):
    fields = properties + bytes([len(mechanism)]) + mechanism + sized(response) + b"\5en_US"
    return frame(METHOD, 0, struct.pack(">I", Connection.StartOk.INDEX) + fields)


BAD_LOGINS = {
    "bad client properties": start_ok(properties=BAD_TABLES["unknown tag"]),
    "empty response": start_ok(response=b""),
    "response without a password": start_ok(response=b"\0guest"),
    "password with a tail": start_ok(response=b"\0guest\0guest\0tail"),
    "AMQPLAIN cut short": start_ok(mechanism=b"AMQPLAIN", response=b"\5LOGINS\0\0\0\x09gu"),
    "AMQPLAIN with numbers": start_ok(
        mechanism=b"AMQPLAIN", response=table({"LOGIN": b"b\1", "PASSWORD": b"b\1"})[4:]
    ),
    "skipped": method_frame(0, Connection.TuneOk(1, 8192)) + method_frame(0, Connection.Open("/")),
    "channel first": method_frame(1, Channel.Open()),
    "content first": b"".join(publish_frames(1, "", "k", b"m")),
}


@pytest.mark.parametrize("case", BAD_LOGINS)
def test_bad_login_gets_no_further(broker, case):
    wire = broker.socket()
    wire.start()
    wire.write(BAD_LOGINS[case])
    with contextlib.suppress(EOFError):
        wire.expect(0, Connection.Close)
    broker.expect_service()


def conversation():
    """A valid exchange of most methods, as (frames up to login, frames after it)."""
    arguments = {"x-max-priority": 3, "x-message-ttl": 50, "x-dead-letter-exchange": "amq.topic"}
    headers = {"CC": ["a.c"], "BCC": ["b"], "n": 1, "deep": {"list": [1, "two", {"t": True}]}}
    properties = BasicProperties(
        headers=headers, priority=2, expiration="10", reply_to="r", user_id="guest", timestamp=1
    )

    def on_1(*methods):
        return [method_frame(1, method) for method in methods]

    def publishes(exchange):
        return publish_frames(1, exchange, "a.b", b"body" * 4, properties, chunk=9, mandatory=True)

    greeting = [
        method_frame(
            0, Connection.StartOk({"capabilities": CAPABILITIES}, "PLAIN", "\0guest\0guest")
        ),
        method_frame(0, Connection.TuneOk(2047, 131072, 0)),
        method_frame(0, Connection.Open("/")),
    ]
    return greeting, [
        *on_1(
            Channel.Open(),
            Exchange.Declare(exchange="t", type="topic", arguments={"alternate-exchange": "h"}),
            Exchange.Declare(exchange="h", type="headers"),
            Exchange.Bind(destination="h", source="t", routing_key="#.b"),
            Queue.Declare(exclusive=True, arguments=arguments),
            Queue.Bind(exchange="t", routing_key="a.*"),
            Queue.Bind(exchange="h", arguments={"x-match": "any", "n": 1}),
            Tx.Select(),
        ),
        *publishes("t"),
        *publishes("amq.fanout"),
        *on_1(Tx.Commit(), Basic.Get(), Basic.Nack(0, True, False), Basic.Qos(prefetch_count=2)),
        *on_1(Basic.Consume(consumer_tag="c", arguments={"x-priority": 1})),
        *publishes("h"),
        *on_1(Tx.Commit(), Basic.Recover(True), Basic.Ack(0, True), Tx.Rollback()),
        *on_1(Basic.Cancel("c"), Queue.Unbind(exchange="t", routing_key="a.*"), Queue.Purge()),
        *on_1(Queue.Delete(), Channel.Close(200, "", 0, 0), Channel.Open(), Confirm.Select()),
        *publishes("t"),
        *on_1(Exchange.Delete(exchange="t"), Exchange.Delete(exchange="h")),
        frame(HEARTBEAT, 0),
        method_frame(0, Connection.Close(200, "", 0, 0)),
    ]


def damaged(rng, data):
    at, noise = rng.randint(0, len(data)), rng.randbytes(rng.randint(1, 8))
    extreme = rng.choice([b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4])
    return data[:at] + rng.choice(
        [
            b"",
            noise + data[at:],
            data[at + len(noise) :],
            noise[:1] + data[at + 1 :],
            extreme + data[at + len(extreme) :],
        ]
    )


def mutated(rng, frames):
    """Mostly keeps the framing, so that the damage reaches the parsers and the state behind it."""
    frames = list(frames)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(frames))
        old = frames[at]
        kind, channel = struct.unpack(">BH", old[:3].ljust(3))
        reframed = frame(kind, channel, damaged(rng, old[7:-1]))
        choices = [reframed, damaged(rng, old), b"", old * 2, rng.choice(frames)]
        [frames[at]] = rng.choices(choices, [6, 1, 1, 1, 1])
    return frames


def replies_to(broker, frames):
    """Sends a whole stream and its end. All that comes back must be well-formed."""
    wire, replies = broker.socket(), []
    with contextlib.suppress(OSError):
        wire.write(PROTOCOL_HEADER, *frames)
        wire.socket.shutdown(socket.SHUT_WR)
    with contextlib.suppress(EOFError), contextlib.closing(wire.socket):
        while True:
            replies.append(wire.read().method)
    return replies


def test_the_stream_that_gets_mutated_is_valid(serve):
    greeting, work = conversation()
    wire, replies = serve().broker.socket(), []
    wire.write(PROTOCOL_HEADER, *greeting, *work)
    while Connection.CloseOk not in replies:
        replies.append(type(wire.read().method))
    assert Channel.Close not in replies and Connection.Close not in replies
    assert replies.count(Exchange.DeleteOk) == 2


@pytest.mark.parametrize("seed", range(4))
def test_mutated_and_random_streams(serve, seed):
    server, rng, (greeting, work) = serve(), random.Random(seed), conversation()
    broker = server.broker
    bystander, queue = broker.holder()
    with server.memory_grows_less_than(32 << 20):
        for _ in range(60):
            noise = [rng.randbytes(rng.randint(1, 2000))]
            for frames in [
                noise,
                greeting + noise,
                mutated(rng, greeting) + work,
                *(greeting + mutated(rng, work) for _ in range(7)),
            ]:
                codes = [getattr(reply, "reply_code", 0) for reply in replies_to(broker, frames)]
                assert 541 not in codes, frames
    bystander.expect_silence(1)
    bystander.close()
    broker.expect(queue, "held*")
    broker.expect_service()

"""A frame-level AMQP 0-9-1 client. pika only encodes and decodes method arguments here."""

import contextlib
import socket
import struct
import time
from dataclasses import dataclass, field

from pika import spec
from pika.spec import Basic, Channel, Confirm, Connection, Exchange

# Seconds to wait for what must happen. At 10 the broker's handshake timeout could stand in for it.
PATIENCE = 9
QUIET = 0.03  # seconds to watch, after a round trip, for something that must not
STALL = 0.5  # seconds without progress after which a flood counts as held back

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_OVERHEAD = 8
DELIVER = struct.pack(">I", Basic.Deliver.INDEX)

REPLY_NAMES = {
    312: "NO_ROUTE",
    320: "CONNECTION_FORCED",
    403: "ACCESS_REFUSED",
    404: "NOT_FOUND",
    405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED",
    501: "FRAME_ERROR",
    502: "SYNTAX_ERROR",
    503: "COMMAND_INVALID",
    504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME",
    506: "RESOURCE_ERROR",
    530: "NOT_ALLOWED",
    540: "NOT_IMPLEMENTED",
    541: "INTERNAL_ERROR",
}
CAPABILITIES = {"authentication_failure_close": True, "consumer_cancel_notify": True}


def frame(kind, channel, payload=b"", end=0xCE):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + bytes([end])


def method_frame(channel, method):
    return frame(METHOD, channel, struct.pack(">I", method.INDEX) + b"".join(method.encode()))


def header_frame(channel, size, properties=b"\0\0", class_id=60):
    return frame(HEADER, channel, struct.pack(">HHQ", class_id, 0, size) + properties)


def publish_frames(channel, exchange, key, body, properties=b"\0\0", chunk=8000, **flags):
    if not isinstance(properties, bytes):
        properties = b"".join(properties.encode())
    return [
        method_frame(channel, Basic.Publish(exchange=exchange, routing_key=key, **flags)),
        header_frame(channel, len(body), properties),
        *(frame(BODY, channel, body[at : at + chunk]) for at in range(0, len(body), chunk)),
    ]


def numbered(count, size):
    """Bodies of `size` bytes that differ."""
    return (str(n).encode().ljust(size) for n in range(count))


def sized(data):
    return struct.pack(">I", len(data)) + data


def table(entries):
    """Encodes {name: type octet + encoded value}."""
    return sized(
        b"".join(bytes([len(name)]) + name.encode() + value for name, value in entries.items())
    )


def headers_property(entries):
    return b"\x20\x00" + table(entries)


def split_table(data):
    """The inverse of `table`."""
    widths = {
        "V": 0,
        "t": 1,
        "b": 1,
        "B": 1,
        "s": 2,
        "u": 2,
        "I": 4,
        "i": 4,
        "f": 4,
        "D": 5,
        "l": 8,
        "d": 8,
        "T": 8,
    }
    entries, at, end = {}, 4, 4 + int.from_bytes(data[:4], "big")
    while at < end:
        start = at + 1 + data[at]
        width = widths.get(chr(data[start]))
        if width is None:
            width = 4 + int.from_bytes(data[start + 1 : start + 5], "big")
        entries[data[at + 1 : start].decode()] = data[start : start + 1 + width]
        at = start + 1 + width
    return entries


class WithRawArguments:
    """A method whose last field, its argument table, is given as for `table`, or as bytes."""

    def __init__(self, method, entries):
        self.INDEX = method.INDEX
        arguments = entries if isinstance(entries, bytes) else table(entries)
        self._encoded = b"".join(method.encode())[:-4] + arguments

    def encode(self):
        return [self._encoded]


@dataclass
class Command:
    channel: int
    method: object
    size: int = None
    raw_properties: bytes = None
    chunks: list = field(default_factory=list)

    @property
    def body(self):
        return b"".join(self.chunks)

    @property
    def properties(self):
        return spec.BasicProperties().decode(self.raw_properties)


class Wire:
    def __init__(self, parameters):
        self.parameters = parameters
        self.patience = PATIENCE  # of `write` and `expect`
        self.socket = socket.create_connection((parameters.host, parameters.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = bytearray()
        self._partial = {}

    def drop(self):
        """Closes the socket without any AMQP goodbye."""
        self.socket.close()

    def reset(self):
        """Like `drop`, but the broker's next read or write fails."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.drop()

    def flood(self, data, limit):
        """Sends `data` over and over, reading nothing, until the broker stops reading or hangs up,
        or `limit` bytes have gone. Returns how many have."""
        sent, view = 0, memoryview(data * (1 + (1 << 16) // len(data)))
        self.socket.settimeout(STALL)
        with contextlib.suppress(TimeoutError, ConnectionError):
            while sent < limit:
                sent += self.socket.send(view[sent % len(view) :])
        return sent

    def write(self, *frames):
        self.socket.settimeout(self.patience)
        self.socket.sendall(b"".join(frames))

    def send(self, channel, method):
        self.write(method_frame(channel, method))

    def publish(self, channel, exchange, key, body, **options):
        self.write(*publish_frames(channel, exchange, key, body, **options))

    def _fill(self, count, deadline):
        while len(self._buffer) < count:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise TimeoutError("the broker sent nothing in time")
            self.socket.settimeout(remaining)
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            if not data:
                raise EOFError("the broker closed the socket")
            self._buffer += data

    def read_to_end(self, timeout=PATIENCE):
        """All bytes until the broker closes the socket."""
        try:
            self._fill(float("inf"), time.monotonic() + timeout)
        except EOFError:
            return bytes(self._buffer)

    def read_frame(self, timeout=PATIENCE):
        deadline = time.monotonic() + timeout
        self._fill(7, deadline)
        kind, channel, size = struct.unpack_from(">BHI", self._buffer)
        self._fill(size + FRAME_OVERHEAD, deadline)
        assert self._buffer[7 + size] == 0xCE
        payload = bytes(self._buffer[7 : 7 + size])
        del self._buffer[: size + FRAME_OVERHEAD]
        return kind, channel, payload

    def read_deliveries(self):
        """Waits for frames and takes all that have come, far faster than `read`. Returns the
        (tag, redelivered, body) of each delivery; nothing else may come."""
        deliveries = []
        while not deliveries or len(self._buffer) > 1024:
            _, _, method = self.read_frame()
            assert method[:4] == DELIVER, method
            tag, redelivered = struct.unpack_from(">Q?", method, 5 + method[4])
            size, body = struct.unpack_from(">Q", self.read_frame()[2], 4)[0], b""
            while len(body) < size:
                body += self.read_frame()[2]
            deliveries.append((tag, redelivered, body))
            if len(deliveries) == 1000:
                break
        return deliveries

    def read(self, timeout=PATIENCE):
        """The next complete method, with its content if it has any. Skips heartbeats."""
        deadline = time.monotonic() + timeout
        while True:
            kind, channel, payload = self.read_frame(deadline - time.monotonic())
            if kind == HEARTBEAT:
                continue
            if kind == METHOD:
                assert channel not in self._partial, "method frame in the middle of content"
                method = spec.methods[int.from_bytes(payload[:4], "big")]()
                method.decode(payload, 4)
                if not spec.has_content(method.INDEX):
                    return Command(channel, method)
                self._partial[channel] = Command(channel, method)
                continue
            command = self._partial[channel]
            assert kind == (HEADER if command.size is None else BODY)
            if kind == HEADER:
                class_id, weight, command.size = struct.unpack_from(">HHQ", payload)
                assert (class_id, weight) == (60, 0)
                command.raw_properties = payload[12:]
            else:
                command.chunks.append(payload)
            if sum(map(len, command.chunks)) == command.size:
                return self._partial.pop(channel)

    def expect(self, channel, method_class):
        command = self.read(self.patience)
        assert (command.channel, type(command.method)) == (channel, method_class), command.method
        return command

    def call(self, channel, method, reply_class):
        self.send(channel, method)
        return self.expect(channel, reply_class)

    def round_trip(self, channel):
        """The channel works, and nothing was waiting to be read."""
        declare = Exchange.Declare(exchange="amq.direct", type="direct", passive=True)
        self.call(channel, declare, Exchange.DeclareOk)

    def expect_silence(self, channel):
        self.round_trip(channel)
        try:
            command = self.read(QUIET)
        except TimeoutError:
            return
        raise AssertionError(f"unexpected {command.method}")

    def expect_close(self, channel, *codes):
        """The broker closes the channel, or for channel 0 the connection, with one of `codes`."""
        close = self.expect(channel, Channel.Close if channel else Connection.Close).method
        assert close.reply_code in codes, close.reply_text
        assert close.reply_text.startswith(REPLY_NAMES[close.reply_code])
        return close

    def expect_refusal(self):
        """The broker ends the connection, with a connection error or by just closing the socket."""
        try:
            assert self.expect(0, Connection.Close).method.reply_code >= 500
        except EOFError:
            pass

    def confirms(self, channel, tags):
        """Reads until all `tags` are confirmed, each only once. Returns {tag: acked}."""
        pending, outcome = set(tags), {}
        while pending:
            command = self.read()
            method = command.method
            assert command.channel == channel and isinstance(method, (Basic.Ack, Basic.Nack)), (
                method
            )
            last = method.delivery_tag
            assert last in pending
            covered = {tag for tag in pending if tag <= last} if method.multiple else {last}
            outcome.update(dict.fromkeys(covered, isinstance(method, Basic.Ack)))
            pending -= covered
        return outcome

    def publish_all(self, channel, queue, bodies, **options):
        """Publishes on a channel that has published nothing yet, and waits for all the acks."""
        self.call(channel, Confirm.Select(), Confirm.SelectOk)
        count = 0
        for body in bodies:
            self.publish(channel, "", queue, body, **options)
            count += 1
        assert all(self.confirms(channel, range(1, count + 1)).values())

    def start(self):
        self.write(PROTOCOL_HEADER)
        return self.expect(0, Connection.Start).method

    def log_in(self, password=None, mechanism="PLAIN", capabilities=CAPABILITIES):
        user = self.parameters.credentials.username
        password = password or self.parameters.credentials.password
        response = f"\0{user}\0{password}".encode()
        if mechanism == "AMQPLAIN":
            response = table(
                {"LOGIN": b"S" + sized(user.encode()), "PASSWORD": b"S" + sized(password.encode())}
            )[4:]
        self.send(
            0, Connection.StartOk({"capabilities": capabilities}, mechanism, response, "en_US")
        )

    def tune(self, **choices):
        """Accepts the broker's limits without heartbeats, except where `choices` differ."""
        offer = self.expect(0, Connection.Tune).method
        accepted = {"channel_max": offer.channel_max, "frame_max": offer.frame_max, "heartbeat": 0}
        self.send(0, Connection.TuneOk(**{**accepted, **choices}))
        return offer

    def handshake(self, mechanism="PLAIN", capabilities=CAPABILITIES, **choices):
        self.start()
        self.log_in(mechanism=mechanism, capabilities=capabilities)
        self.tune(**choices)
        self.call(0, Connection.Open(self.parameters.virtual_host), Connection.OpenOk)

    def close(self):
        self.call(0, Connection.Close(200, "done", 0, 0), Connection.CloseOk)
        self.drop()

    def open_channel(self, channel):
        self.call(channel, Channel.Open(), Channel.OpenOk)

    def close_channel(self, channel):
        self.call(channel, Channel.Close(200, "done", 0, 0), Channel.CloseOk)

    def consume(self, channel, queue, **options):
        method = Basic.Consume(queue=queue, **options)
        return self.call(channel, method, Basic.ConsumeOk).method.consumer_tag

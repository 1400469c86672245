"""Until a frame size is agreed, frames may have 8 KiB, as in RabbitMQ."""

import pytest
from pika.spec import Connection

from wire import CAPABILITIES, method_frame

FRAME_OVERHEAD = 8


def start_ok(payload_size):
    def encoded(padding):
        properties = {"capabilities": CAPABILITIES, "padding": "x" * padding}
        return method_frame(0, Connection.StartOk(properties, "PLAIN", "\0guest\0guest", "en_US"))

    return encoded(payload_size + FRAME_OVERHEAD - len(encoded(0)))


def test_the_largest_login_is_let_in(broker):
    wire = broker.socket()
    wire.start()
    wire.write(start_ok(8192))
    wire.expect(0, Connection.Tune)


@pytest.mark.parametrize("size", [8193, 100_000])
def test_a_larger_one_is_told_the_limit(broker, size):
    wire = broker.socket()
    wire.start()
    wire.write(start_ok(size))
    close = wire.expect(0, Connection.Close).method
    assert close.reply_code == 501
    assert "8 KiB" in close.reply_text

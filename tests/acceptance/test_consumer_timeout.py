"""A delivery that stays unacknowledged for too long costs its channel, and is requeued."""

import time

import pytest
from pika.spec import Basic

from broker import both_queue_types, channel_error


def expect_timeout(broker, queue, seconds):
    wire = broker.wire()
    wire.open_channel(2)
    wire.consume(1, queue)
    start = time.monotonic()
    broker.fill(queue, "m")
    wire.expect(1, Basic.Deliver)
    close = wire.expect_close(1, 406)
    assert time.monotonic() - start > seconds * 0.9
    assert "timed out" in close.reply_text
    wire.round_trip(2)
    broker.expect(queue, "m*")


@both_queue_types
def test_configured_timeout(serve, queue_type):
    broker = serve("limits: {consumer_timeout: 500ms}").broker
    expect_timeout(broker, broker.queue(queue_type=queue_type), 0.5)


@pytest.mark.moonhare_only
def test_queue_argument_shortens_the_default(broker):
    expect_timeout(broker, broker.queue(consumer_timeout=500), 0.5)


def test_queue_argument_lengthens_the_configured_timeout(serve):
    broker = serve("limits: {consumer_timeout: 100ms}").broker
    expect_timeout(broker, broker.queue(consumer_timeout=1500), 1.5)


@pytest.mark.moonhare_only
def test_a_short_timeout_is_not_hidden_by_an_older_delivery_with_a_long_one(broker):
    wire, _patient = broker.holder()
    hasty = broker.queue(consumer_timeout=300)
    wire.consume(1, hasty)
    broker.fill(hasty, "m")
    wire.expect(1, Basic.Deliver)
    wire.expect_close(1, 406)


def test_the_clock_runs_per_delivery_and_not_for_settled_ones(serve):
    broker = serve("limits: {consumer_timeout: 2s}").broker
    wire, queue = broker.holder()
    unacknowledged = broker.queue()
    wire.consume(1, unacknowledged, no_ack=True)
    broker.fill(unacknowledged, "m")
    wire.expect(1, Basic.Deliver)
    held = 1
    for _ in range(30):  # one delivery is always outstanding, but none for long
        wire.publish(1, "", queue, b"m")
        newer = wire.expect(1, Basic.Deliver).method.delivery_tag
        wire.send(1, Basic.Ack(held))
        held = newer
        time.sleep(0.1)
    wire.expect_silence(1)


@pytest.mark.moonhare_only
@pytest.mark.parametrize("value", [-1, "soon"])
def test_invalid_argument_is_refused(broker, value):
    with channel_error(406, broker.channel()) as ch:
        ch.queue_declare(broker.queue_name(), arguments={"x-consumer-timeout": value})

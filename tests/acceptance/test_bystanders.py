"""Ways in which one client's load, or its neglect, must not cost the others anything."""

import contextlib

import pytest
from pika.exceptions import NackError
from pika.spec import Basic, Queue

from backlog import MIB, Publisher, expect_numbers, fill, receive
from broker import eventually
from lua_scripts import PATIENT, routing
from wire import HEARTBEAT, frame, method_frame, publish_frames


@pytest.mark.time_limit(180)
def test_dead_letters_of_many_publishers_do_not_pile_up(serve):
    server = serve()
    broker = server.broker
    dead = broker.queue(max_length=10)
    queue = broker.queue(max_length=10, dead_letter_exchange="", dead_letter_routing_key=dead)
    wires = [broker.wire() for _ in range(8)]
    for wire in wires:
        wire.patience = 40  # for a sanitized broker to work through all that the sockets hold
    burst = b"".join(publish_frames(1, "", queue, b"m")) * 10_000
    with server.memory_grows_less_than(24 * MIB):
        for _ in range(10):
            for wire in wires:
                wire.write(burst)
        for wire in wires:
            wire.round_trip(1)
    eventually(lambda: (broker.depth(queue), broker.depth(dead)), (10, 10))


def test_refused_messages_are_not_held_as_dead_letters(broker):
    queue = broker.queue(
        queue_type="quorum",
        max_length=1,
        overflow="reject-publish-dlx",
        dead_letter_strategy="at-least-once",
        dead_letter_exchange=broker.name(),
    )
    broker.fill(queue, "kept")
    with pytest.raises(NackError):
        broker.fill(queue, "refused")
    assert broker.contents(queue) == ["kept"]
    broker.fill(queue, "room again")


def test_consumers_that_never_read_cannot_keep_publishers_blocked(serve):
    server = serve("limits: {memory: 40MiB}")
    broker = server.broker
    queue, sender, bystander = broker.queue(), broker.wire(), Publisher(broker)
    for _ in range(3):
        broker.wire().consume(1, queue, no_ack=True)
        sender.publish(1, "", queue, bytes(15 * MIB), chunk=131000)
        sender.round_trip(1)
    assert bystander.expect_block() == "low on memory"
    assert bystander.wire.read(timeout=15).method.NAME == "Connection.Unblocked"
    assert "output that the client does not read" in server.log


@pytest.mark.parametrize("ending", ["drop", "error"])
def test_very_many_unacknowledged_messages_all_return_in_order(serve, ending):
    broker, numbers = serve().broker, range(140_000)
    queue, wire = broker.queue(), broker.wire()
    fill(broker, queue, numbers, size=10, persistent=False)
    wire.consume(1, queue)
    receive(wire, len(numbers), ack=False)
    if ending == "drop":
        wire.drop()
    else:
        wire.send(1, Basic.Ack(10**9))
    eventually(lambda: broker.depth(queue), len(numbers))
    expect_numbers(broker, queue, numbers)


def test_an_answer_leaves_when_its_sync_and_a_heartbeat_fall_into_one_turn(serve):
    busy = "local due = moonhare.now() + message.routing_key; repeat until moonhare.now() >= due"
    broker = serve(PATIENT, routing(busy)).broker
    exchange, wire = broker.exchange("x-test"), broker.wire(heartbeat=1)
    # The first two end their shares, so the batch is sealed. The last outlasts a heartbeat's tick.
    publishes = [publish_frames(1, exchange, str(ms), b"") for ms in (50, 50, 1200)]
    declare = Queue.Declare(queue=broker.queue_name(), durable=True)
    assert wire.read_frame()[0] == HEARTBEAT  # so that the next tick finds nothing sent
    wire.write(method_frame(1, declare), *sum(publishes, []))
    for _ in range(60):
        with contextlib.suppress(TimeoutError):
            assert isinstance(wire.read(timeout=0.25).method, Queue.DeclareOk)
            return
        wire.write(frame(HEARTBEAT, 0))
    pytest.fail("the answer never came")

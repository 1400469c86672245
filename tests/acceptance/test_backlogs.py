"""Backlogs cost disk and no memory, and the disk is given back."""

import re
import resource

import pytest
from pika.spec import Basic, Exchange, Queue

from backlog import (
    KIB,
    MIB,
    Publisher,
    body_of,
    both_endings,
    expect_numbers,
    expect_same,
    fill,
    receive,
    send,
    take_all,
)
from broker import eventually
from wire import method_frame

pytestmark = pytest.mark.time_limit(90)

SMALL = 32 * MIB  # of memory
SHRUNK = 7 * MIB  # "about 6 MiB"


def declare_many(broker, count):
    names, wire = [f"q{number}" for number in range(count)], broker.wire()
    wire.write(
        *(method_frame(1, Queue.Declare(queue=name, durable=True, nowait=True)) for name in names)
    )
    wire.round_trip(1)
    return names


def consume_many(broker, queues, **options):
    wire = broker.wire()
    methods = (Basic.Consume(queue=queue, nowait=True, **options) for queue in queues)
    wire.write(*(method_frame(1, method) for method in methods))
    return wire


@both_endings
def test_a_persistent_backlog_takes_little_memory_before_and_after_a_restart(server, ending):
    with server.memory_grows_less_than(SMALL):
        fill(server.broker, server.broker.queue("q", durable=True), range(40_000), 4 * KIB)
    broker = server.restart(ending)
    with server.memory_grows_less_than(2 * SMALL):
        assert take_all(broker, "q", 4 * KIB) == [(number, False) for number in range(40_000)]
    server.wait_for_folder_below(SHRUNK)


@pytest.mark.parametrize("durable", [False, True])
@both_endings
def test_a_transient_backlog_goes_to_disk_and_not_over_a_restart(server, ending, durable):
    with server.memory_grows_less_than(SMALL):
        queue = server.broker.queue(durable=durable)
        fill(server.broker, queue, range(10_000), 8 * KIB, persistent=False)
    assert server.folder_bytes() > 60 * MIB
    broker = server.restart(ending)
    broker.expect(broker.queue(queue, durable=durable))
    server.wait_for_folder_below(SHRUNK)


@both_endings
def test_of_a_mixed_backlog_the_persistent_part_is_kept(server, ending):
    broker = server.broker
    broker.queue("q", durable=True)
    for first in range(0, 3000, 30):
        fill(broker, "q", range(first, first + 30), 4 * KIB, persistent=first % 60 == 30)
    expect_numbers(server.restart(ending), "q", (n for n in range(3000) if n % 60 >= 30))


@pytest.mark.parametrize("persistent", [False, True])
def test_unacknowledged_messages_leave_memory_and_can_still_be_settled(server, persistent):
    server.reconfigure("limits: {memory: 16MiB}")  # or fast consumers earn a larger cache
    broker, count, size = server.broker, 3000, 32 * KIB
    (queue, dead), wire = broker.dead_letter_pair(durable=True), broker.wire()
    tag = wire.consume(1, queue)
    with server.memory_grows_less_than(SMALL):
        for first in range(0, count, 100):
            fill(broker, queue, range(first, first + 100), size, persistent=persistent)
            receive(wire, 100, size, ack=False)
    server.wait_until(lambda: server.folder_bytes("segment-*") > 80 * MIB, "their eviction")
    wire.call(1, Basic.Cancel(tag), Basic.CancelOk)
    verdicts = [Basic.Ack, Basic.Nack, lambda tag: Basic.Reject(tag, requeue=False)]
    wire.write(*(method_frame(1, verdicts[n % 3](n + 1)) for n in range(count)))
    eventually(lambda: (broker.depth(queue), broker.depth(dead)), (count // 3, count // 3))
    expect_same(take_all(broker, queue, size), ((n, True) for n in range(1, count, 3)))
    expect_numbers(broker, dead, range(2, count, 3), size)
    server.wait_for_folder_below(SHRUNK)


def test_limits_and_expiry_reach_messages_on_disk(server):
    broker = server.broker
    queue, dead = broker.dead_letter_pair(durable=True, max_length=3000, message_ttl=1500)
    fill(broker, queue, range(5000), 4 * KIB)
    eventually(lambda: broker.depth(dead), 5000)
    expect_numbers(broker, dead, range(5000), 4 * KIB)


@both_endings
def test_a_fanned_out_message_is_stored_once(server, ending):
    queues = [server.broker.bound_queue("amq.fanout", durable=True) for _ in range(20)]
    fill(server.broker, "", range(3000), 8 * KIB, exchange="amq.fanout")
    broker = server.restart(ending)
    server.wait_for_folder_below(3000 * 8 * KIB * 3 // 2 + SHRUNK)
    expect_numbers(broker, queues[0], range(3000), 8 * KIB)
    for queue in queues[1:-1]:
        broker.ch.queue_delete(queue)
    expect_numbers(server.restart(ending), queues[-1], range(3000), 8 * KIB)
    server.wait_for_folder_below(SHRUNK)


@pytest.mark.parametrize("remedy", ["queue_purge", "queue_delete"])
def test_the_folder_shrinks_and_then_the_broker_idles(server, remedy):
    broker = server.broker
    fill(broker, broker.queue("stays", durable=True), range(100))
    fill(broker, broker.queue("q", durable=True), range(10_000), 8 * KIB)
    assert getattr(broker.ch, remedy)("q").method.message_count == 10_000
    server.wait_for_folder_below(SHRUNK)
    server.wait_until(lambda: server.cpu_seconds_during(1) == 0, "a second without any CPU", 30)


@pytest.mark.parametrize("state", ["ready", "unacknowledged"])
def test_one_old_message_in_each_of_1000_queues_pins_no_disk(server, state):
    broker, size = server.broker, 500
    queues = declare_many(broker, 1000)
    pairs = [(queue, 100 * index + n) for index, queue in enumerate(queues) for n in range(100)]
    send(broker, pairs, size)
    assert server.folder_bytes() > 40 * MIB
    wire, left = consume_many(broker, queues), len(pairs)
    while left:
        deliveries = wire.read_deliveries()
        left -= len(deliveries)
        wire.write(
            *(
                method_frame(1, Basic.Ack(tag))
                for tag, _, body in deliveries
                if b"50>" not in body[:8]
            )
        )
    wire.round_trip(1)
    if state == "ready":
        wire.close()
    server.wait_for_folder_below(SHRUNK + 4 * len(queues) * size)
    old = receive(consume_many(server.restart("kill"), queues), len(queues), size)
    expect_same(sorted(old), ((n, True) for n in range(50, len(pairs), 100)))


def test_churn_of_definitions_leaves_nothing_behind(server):
    wire, padding = server.broker.wire(), {"padding": "p" * 2000}
    cycle = [
        Exchange.Declare(exchange="e", type="topic", durable=True, arguments=padding, nowait=True),
        Queue.Declare(queue="q", durable=True, arguments=padding, nowait=True),
        Queue.Bind(queue="q", exchange="e", arguments=padding, nowait=True),
        Queue.Delete(queue="q", nowait=True),
        Exchange.Delete(exchange="e", nowait=True),
    ]
    frames = b"".join(method_frame(1, method) for method in cycle) * 100
    with server.memory_grows_less_than(SMALL):
        for _ in range(150):
            wire.write(frames)
        wire.round_trip(1)
    server.wait_for_folder_below(SHRUNK)
    assert not server.restart("kill").queue_exists("q")


def test_10000_backlogged_queues_need_few_open_files(serve):
    server = serve(rlimits={resource.RLIMIT_NOFILE: (40, 40)})
    queues, size = declare_many(server.broker, 10_000), 2 * KIB
    send(server.broker, zip(queues * 6, range(60_000)), size)
    assert "cannot" not in server.log
    received = receive(consume_many(server.restart("kill"), queues), 60_000, size)
    by_queue = sorted((number for number, _ in received), key=lambda number: number % 10_000)
    expect_same(by_queue, (n for first in range(10_000) for n in range(first, 60_000, 10_000)))
    assert "cannot" not in server.log


def test_a_message_for_a_waiting_no_ack_consumer_is_never_stored(server):
    broker = server.broker
    wire = consume_many(broker, [broker.queue("q", durable=True)], no_ack=True)
    wire.round_trip(1)
    fill(broker, "q", [1234567])
    assert receive(wire, 1, ack=False) == [(1234567, False)]
    server.stop()
    assert not any(body_of(1234567, 100) in path.read_bytes() for path in server.files())


def test_a_kill_in_fast_consumption_flags_all_that_was_delivered_and_a_bounded_rest(server):
    broker, count = server.broker, 200_000
    fill(broker, broker.queue("q", durable=True), range(count), 16)
    wire = broker.wire()
    wire.call(1, Basic.Qos(prefetch_count=100), Basic.QosOk)
    wire.consume(1, "q")
    seen = len(receive(wire, 80_000))
    received = take_all(server.restart("kill"), "q")
    first, unflagged = received[0][0], next(number for number, flag in received if not flag)
    assert first <= seen <= unflagged <= seen + 100 + 65_536
    expect_same(received, ((number, number < unflagged) for number in range(first, count)))


def test_a_start_under_the_lowest_memory_limit_does_not_store_each_message_alone(server):
    numbers = range(8000)
    fill(server.broker, server.broker.queue("q", durable=True), numbers, 16)
    server.write("moonhare.yaml", "limits: {memory: 1}")
    broker = server.restart("kill")
    assert server.folder_bytes("segment-*") < 2 * MIB  # and not a block and a sync for each
    expect_numbers(broker, "q", numbers)


def test_the_memory_of_a_large_message_returns_while_small_ones_follow(server):
    def counted_bytes():
        publisher.publish_confirmed(3, size=10)
        metrics = server.http("/metrics").text
        return int(re.search(r"\nmoonhare_memory_used_bytes (\d+)", metrics)[1])

    publisher = Publisher(server.broker)
    publisher.publish_confirmed(2, size=15 * MIB)
    server.broker.ch.queue_purge(publisher.queue)
    eventually(lambda: counted_bytes() < 12 * MIB, True)

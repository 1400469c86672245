"""Consuming, acknowledging, prefetch and redelivery."""

import datetime
from decimal import Decimal

import pytest
from pika import BasicProperties
from pika.spec import Basic

from broker import bodies, both_queue_types, channel_error, get


@both_queue_types
def test_all_properties_arrive_unchanged(broker, queue_type):
    queue = broker.queue(queue_type=queue_type)
    headers = {
        "text": "é",
        "list": [1, "two", None],
        "table": {"price": Decimal("1.25")},
        "time": datetime.datetime(2020, 1, 2, 3, 4, 5),
    }
    properties = dict(
        content_type="a/b",
        content_encoding="gzip",
        headers=headers,
        delivery_mode=2,
        priority=3,
        correlation_id="c",
        reply_to="r",
        expiration="60000",
        message_id="m",
        timestamp=1577934245,
        type="t",
        app_id="a",
        cluster_id="x",
        user_id=broker.parameters.credentials.username,
    )
    broker.fill(queue, "full", **properties)
    broker.fill(queue, "bare")
    full, bare = broker.consume(queue).expect("full", "bare")
    assert vars(full.properties) == vars(BasicProperties(**properties))
    assert vars(bare.properties) == vars(BasicProperties())


def test_order_is_kept_for_a_mix_of_persistent_and_transient_messages(broker):
    queue, ch = broker.queue(durable=True), broker.channel()
    consumer = broker.consume(queue, auto_ack=True)
    sent = [str(n) for n in range(1000)]
    for n, body in enumerate(sent):
        ch.basic_publish("", queue, body, BasicProperties(delivery_mode=1 + (n % 3 == 0)))
    assert [m.tag for m in consumer.expect(*sent)] == list(range(1, 1001))


def test_get_reports_what_remains_and_then_empty(broker):
    queue, ch = broker.queue(), broker.channel()
    broker.fill(queue, *"abc")
    got = [get(ch, queue) for _ in range(3)]
    assert [(m.body, m.tag, m.method.message_count, m.route) for m in got] == [
        ("a", 1, 2, ("", queue)),
        ("b", 2, 1, ("", queue)),
        ("c", 3, 0, ("", queue)),
    ]
    assert get(ch, queue) is None


def test_delivery_tags_are_shared_by_gets_and_consumers_of_a_channel(broker):
    one, two, ch = broker.queue(), broker.queue(), broker.channel()
    broker.fill(one, *"abc")
    broker.fill(two, "x")
    assert get(ch, one, auto_ack=True).tag == 1
    [x] = broker.consume(two, ch, consumer_tag="mine").expect("x")
    assert (x.tag, x.method.consumer_tag) == (2, "mine")
    assert (get(ch, one).tag, get(broker.channel(), one).tag) == (3, 1)


def test_consumers_take_turns(broker):
    queue = broker.queue()
    consumers = [broker.consume(queue) for _ in range(3)]
    broker.fill(queue, *"abcdef")
    assert sorted(bodies(c.take(2)) for c in consumers) == [["a", "d"], ["b", "e"], ["c", "f"]]


def test_auto_ack_ignores_prefetch_and_is_final(broker):
    queue = broker.queue()
    broker.fill(queue, *"abc")
    consumer = broker.consume(queue, prefetch=1, auto_ack=True)
    consumer.expect(*"abc")
    with channel_error(406, consumer.channel) as ch:
        ch.basic_ack(1)
    broker.expect(queue)


@pytest.mark.parametrize(
    "tag, multiple, left",
    [
        (2, False, ["a*", "c*", "d*"]),
        (3, True, ["d*"]),
        (0, True, []),
    ],
    ids=["one", "up-to", "zero-means-all"],
)
def test_ack(broker, tag, multiple, left):
    queue = broker.queue()
    broker.fill(queue, *"abcd")
    consumer = broker.consume(queue)
    consumer.expect(*"abcd")
    consumer.channel.basic_ack(tag, multiple)
    consumer.channel.close()
    broker.expect(queue, *left)


def test_nack_multiple_requeues_or_discards(broker):
    queue, ch = broker.queue(), broker.channel()
    broker.fill(queue, *"abcdef")
    for _ in range(5):
        get(ch, queue)
    ch.basic_nack(2, multiple=True, requeue=False)
    ch.basic_nack(4, multiple=True, requeue=True)
    broker.expect(queue, "c*", "d*", "f")
    ch.close()
    broker.expect(queue, "e*")


def test_requeued_messages_go_back_to_their_original_places(broker):
    queue, ch = broker.queue(), broker.channel()
    broker.fill(queue, *"abcde")
    for _ in range(4):
        get(ch, queue)
    for tag in 3, 1, 4:
        ch.basic_reject(tag, requeue=True)
    ch.basic_reject(2, requeue=False)
    broker.expect(queue, "a*", "c*", "d*", "e")


def test_requeued_message_may_return_to_the_same_consumer_with_a_new_tag(broker):
    queue = broker.queue()
    broker.fill(queue, "a", "b")
    consumer = broker.consume(queue, prefetch=1)
    consumer.expect("a")
    consumer.channel.basic_reject(1, requeue=True)
    assert consumer.expect("a*")[0].tag == 2


@pytest.mark.parametrize(
    "settle",
    [
        lambda ch: ch.basic_ack(9),
        lambda ch: ch.basic_ack(9, multiple=True),
        lambda ch: ch.basic_nack(9),
        lambda ch: ch.basic_reject(9),
        lambda ch: ch.basic_ack(1),
    ],
    ids=["ack", "ack-multiple", "nack", "reject", "ack-twice"],
)
def test_unknown_delivery_tag_closes_the_channel_and_requeues(broker, settle):
    queue, ch = broker.queue(), broker.channel()
    broker.fill(queue, "a", "b")
    get(ch, queue), get(ch, queue)
    ch.basic_ack(1)
    with channel_error(406, ch):
        settle(ch)
    broker.expect(queue, "b*")


@both_queue_types
def test_lost_connection_requeues_unacknowledged_messages(broker, queue_type):
    queue, wire = broker.queue(queue_type=queue_type), broker.wire()
    broker.fill(queue, *"abc")
    wire.call(1, Basic.Qos(prefetch_count=2), Basic.QosOk)
    wire.consume(1, queue)
    assert [wire.expect(1, Basic.Deliver).body for _ in range(2)] == [b"a", b"b"]
    wire.drop()
    broker.expect(queue, "a*", "b*", "c")


def test_cancel_stops_deliveries_but_keeps_them_unacknowledged(broker):
    queue = broker.queue()
    broker.fill(queue, "a", "b")
    consumer = broker.consume(queue)
    consumer.expect("a", "b")
    consumer.cancel()
    broker.fill(queue, "c")
    broker.expect(queue, "c")
    consumer.channel.basic_ack(1)
    consumer.channel.close()
    broker.expect(queue, "b*")


def test_recover_redelivers_with_new_tags(broker):
    queue = broker.queue()
    broker.fill(queue, *"abc")
    consumer = broker.consume(queue)
    consumer.expect(*"abc")
    consumer.channel.basic_ack(2)
    consumer.channel.basic_recover(requeue=True)
    assert [m.tag for m in consumer.expect("a*", "c*")] == [4, 5]
    with channel_error(406, consumer.channel) as ch:
        ch.basic_ack(1)


def test_prefetch_window_moves_with_each_settlement(broker):
    queue = broker.queue()
    broker.fill(queue, *"abcdefg")
    consumer = broker.consume(queue, prefetch=2)
    consumer.expect("a", "b")
    consumer.channel.basic_ack(2)
    consumer.expect("c")
    consumer.channel.basic_nack(3, multiple=True, requeue=False)
    consumer.expect("d", "e")
    assert get(consumer.channel, queue).body == "f"  # get is not limited


def test_prefetch_is_per_consumer_and_fixed_when_it_starts(broker):
    one, two, ch = broker.queue(), broker.queue(), broker.channel(prefetch=1)
    first = broker.consume(one, ch)
    ch.basic_qos(prefetch_count=3)
    second = broker.consume(two, ch)
    for queue in one, two:
        broker.fill(queue, *"abcd")
    first.expect("a")
    second.expect("a", "b", "c")


def test_global_prefetch_is_shared_by_the_channel_and_applies_at_once(broker):
    one, two, ch = broker.queue(), broker.queue(), broker.channel()
    ch.basic_qos(prefetch_count=3, global_qos=True)
    first, second = broker.consume(one, ch), broker.consume(two, ch)
    broker.fill(one, "a", "b")
    first.expect("a", "b")
    broker.fill(two, *"wxyz")
    second.expect("w")
    ch.basic_ack(1)
    second.expect("x")
    ch.basic_qos(prefetch_count=4, global_qos=True)
    second.expect("y")


def test_a_no_ack_consumer_waits_while_the_global_prefetch_is_full(broker):
    one, two, ch = broker.queue(), broker.queue(), broker.channel()
    ch.basic_qos(prefetch_count=1, global_qos=True)
    acking, careless = broker.consume(one, ch), broker.consume(two, ch, auto_ack=True)
    broker.fill(one, "a")
    [held] = acking.expect("a")
    broker.fill(two, "x", "y")
    careless.expect()
    ch.basic_ack(held.tag)
    careless.expect("x", "y")


def test_purge_spares_unacknowledged_messages(broker):
    queue, ch = broker.queue(), broker.channel()
    broker.fill(queue, *"abc")
    get(ch, queue)
    assert broker.ch.queue_purge(queue).method.message_count == 2
    ch.close()
    broker.expect(queue, "a*")


def test_exclusive_consumer(broker):
    queue = broker.queue()
    shared = broker.consume(queue)
    with channel_error(403, broker.channel()) as ch:
        broker.consume(queue, ch, exclusive=True)
    shared.cancel()
    alone = broker.consume(queue, exclusive=True)
    with channel_error(403, broker.channel()) as ch:
        broker.consume(queue, ch)
    alone.cancel()
    broker.fill(queue, "m")
    broker.consume(queue).expect("m")


def test_consumer_tags_are_generated_and_unique_per_channel(broker):
    queue, wire = broker.queue(), broker.wire()
    first, second = wire.consume(1, queue), wire.consume(1, queue)
    assert first != second and first.startswith("amq.ctag-")
    wire.open_channel(2)
    assert (
        wire.consume(2, queue, consumer_tag="t") == wire.consume(1, queue, consumer_tag="t") == "t"
    )
    wire.send(1, Basic.Consume(queue=queue, consumer_tag="t"))
    wire.expect_close(0, 530)


def test_cancelling_an_unknown_consumer_succeeds(broker):
    reply = broker.wire().call(1, Basic.Cancel("nobody"), Basic.CancelOk)
    assert reply.method.consumer_tag == "nobody"


@both_queue_types
def test_deleting_a_queue_cancels_its_consumers(broker, queue_type):
    queue, wire = broker.queue(queue_type=queue_type), broker.wire()
    tag = wire.consume(1, queue)
    broker.fill(queue, "m")
    wire.expect(1, Basic.Deliver)
    broker.ch.queue_delete(queue)
    cancel = wire.expect(1, Basic.Cancel).method
    assert (cancel.consumer_tag, cancel.nowait) == (tag, True)
    wire.send(1, Basic.Ack(1))  # still a valid tag
    wire.expect_silence(1)


def test_cancel_notification_needs_the_client_capability(broker):
    queue, wire = broker.queue(), broker.wire(capabilities={})
    wire.consume(1, queue)
    broker.ch.queue_delete(queue)
    wire.expect_silence(1)


def test_no_local_is_ignored(broker):
    queue, wire = broker.queue(), broker.wire()
    wire.consume(1, queue, no_local=True)
    wire.publish(1, "", queue, b"own")
    assert wire.expect(1, Basic.Deliver).body == b"own"

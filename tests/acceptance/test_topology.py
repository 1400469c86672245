"""Declaring, binding and deleting exchanges and queues."""

import pytest
from pika.spec import Queue

from broker import channel_error, eventually, get, x_arguments
from wire import WithRawArguments


def test_standard_exchanges_exist_and_may_be_redeclared(broker):
    for name, kind in [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ]:
        key = broker.name()
        broker.ch.exchange_declare(name, passive=True)
        broker.ch.exchange_declare(name, kind, durable=True)
        queue = broker.bound_queue(name, key, arguments={"id": key})
        broker.publish(name, key, key, headers={"id": key})
        assert broker.contents(queue).count(key) == 1


def test_amq_prefix_is_reserved(broker):
    with channel_error(403, broker.channel()) as ch:
        ch.exchange_declare("amq." + broker.name(), "direct")
    with channel_error(403, broker.channel()) as ch:
        ch.queue_declare("amq." + broker.name(), exclusive=True)
    with channel_error(403, broker.channel()) as ch:
        ch.exchange_delete("amq.match")
    broker.queue(broker.queue_name("amq" + broker.name()))


def test_default_exchange_cannot_be_declared_deleted_or_bound(broker):
    queue, exchange = broker.queue(), broker.exchange("fanout")
    for attempt in [
        lambda ch: ch.exchange_declare("", "direct", durable=True),
        lambda ch: ch.exchange_delete(""),
        lambda ch: ch.queue_bind(queue, "", "k"),
        lambda ch: ch.queue_unbind(queue, "", queue),
        lambda ch: ch.exchange_bind(exchange, ""),
        lambda ch: ch.exchange_bind("", exchange),
    ]:
        with channel_error(403, broker.channel()) as ch:
            attempt(ch)


def test_operations_on_missing_things_are_not_found(broker):
    queue, exchange, missing = broker.queue(), broker.exchange("fanout"), broker.name()
    for attempt in [
        lambda ch: ch.queue_declare(missing, passive=True),
        lambda ch: ch.exchange_declare(missing, passive=True),
        lambda ch: ch.queue_bind(missing, exchange),
        lambda ch: ch.queue_bind(queue, missing),
        lambda ch: ch.exchange_bind(missing, exchange),
        lambda ch: ch.exchange_bind(exchange, missing),
        lambda ch: ch.queue_purge(missing),
        lambda ch: ch.basic_get(missing),
        lambda ch: ch.basic_consume(missing, print),
    ]:
        with channel_error(404, broker.channel()) as ch:
            attempt(ch)


def test_deleting_and_unbinding_missing_things_succeeds(broker):
    queue, exchange, missing = broker.queue(), broker.exchange("fanout"), broker.name()
    assert broker.ch.queue_delete(missing).method.message_count == 0
    broker.ch.exchange_delete(missing)
    broker.ch.queue_unbind(queue, exchange, "never bound")
    broker.ch.queue_unbind(missing, exchange, "k")
    broker.ch.queue_unbind(queue, missing, "k")
    broker.ch.exchange_unbind(missing, exchange, "k")


def test_unknown_exchange_type_is_a_channel_error(broker):
    with channel_error(406, broker.channel()) as ch:
        ch.exchange_declare(broker.exchange_name(), "x-no-such-type")


@pytest.mark.parametrize(
    "change",
    [
        {"exchange_type": "topic"},
        {"durable": True},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "elsewhere"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_exchange_redeclaration_must_be_equivalent(broker, change):
    exchange = broker.exchange("direct")
    broker.ch.exchange_declare(exchange, passive=True, **change)
    with channel_error(406, broker.channel()) as ch:
        ch.exchange_declare(exchange, **change)


def test_queue_redeclaration_must_have_the_same_flags(broker):
    queue = broker.queue()
    for code, change in (406, "durable"), (406, "auto_delete"), (405, "exclusive"):
        broker.ch.queue_declare(queue, passive=True, **{change: True})
        with channel_error(code, broker.channel()) as ch:
            ch.queue_declare(queue, **{change: True})


@pytest.mark.parametrize(
    "name, value, other",
    [
        ("x-message-ttl", 60000, 60001),
        ("x-expires", 60000, 60001),
        ("x-max-length", 1, 2),
        ("x-max-priority", 1, 2),
        ("x-overflow", "drop-head", "reject-publish"),
        ("x-dead-letter-exchange", "a", "b"),
        ("x-single-active-consumer", True, False),
    ],
)
def test_queue_redeclaration_must_have_the_same_arguments(broker, name, value, other):
    plain, queue = broker.queue(), broker.queue_name()
    for _ in range(2):
        broker.ch.queue_declare(queue, arguments={name: value})
    for target, arguments in (queue, {name: other}), (queue, {}), (plain, {name: value}):
        with channel_error(406, broker.channel()) as ch:
            ch.queue_declare(target, arguments=arguments)


def test_equivalent_redeclaration_keeps_messages_and_bindings(broker):
    exchange = broker.exchange("direct", arguments={"note": 1})
    queue = broker.bound_queue(exchange, "k", note=1)
    broker.publish(exchange, "k", "before")
    broker.exchange("direct", exchange, arguments={"note": 2})
    broker.queue(queue, note=2, queue_type="classic")
    broker.publish(exchange, "k", "after")
    assert broker.contents(queue) == ["before", "after"]


def test_integer_arguments_are_equivalent_across_widths(broker):
    queue, wire = broker.queue(max_length=7), broker.wire()
    for seven in b"b\7", b"B\7", b"s\0\7", b"u\0\7", b"i\0\0\0\7", b"l" + bytes(7) + b"\7":
        declare = WithRawArguments(Queue.Declare(queue=queue), {"x-max-length": seven})
        wire.call(1, declare, Queue.DeclareOk)


@pytest.mark.parametrize(
    "invalid",
    [
        [{"message_ttl": -1}, {"message_ttl": "1000"}, {"expires": 0}],
        [{"max_length": -1}, {"max_length_bytes": "1"}, {"overflow": "drop-tail"}],
        [{"dead_letter_exchange": 1}, {"dead_letter_routing_key": "without an exchange"}],
        [{"max_priority": 256}, {"single_active_consumer": "true"}],
        [{"queue_type": "unheard-of"}, {"delivery_limit": 3}],
    ],
    ids=["time", "length", "dead-letter", "dispatch", "queue-type"],
)
def test_invalid_queue_arguments_are_refused(broker, invalid):
    queue = broker.queue_name()
    for options in invalid:
        with channel_error(406, broker.channel()) as ch:
            ch.queue_declare(queue, arguments=x_arguments(**options))
    assert not broker.queue_exists(queue)


def test_names_are_free_form_and_queues_and_exchanges_do_not_share_them(broker):
    name = (broker.name() + " /#*é").encode().ljust(255, b"n").decode()
    broker.exchange("fanout", broker.exchange_name(name))
    assert broker.ch.queue_declare(broker.queue_name(name)).method.queue == name
    broker.ch.queue_bind(name, name)
    broker.publish(name, "", "m")
    assert broker.contents(name) == ["m"]


def test_line_breaks_are_stripped_from_declared_names(broker):
    queue, exchange = broker.queue_name(), broker.exchange_name()
    reply = broker.wire().call(1, Queue.Declare(queue=queue + "\r\n"), Queue.DeclareOk)
    assert reply.method.queue == queue
    broker.ch.exchange_declare("\n" + exchange)
    assert broker.exchange_exists(exchange)


def test_declare_ok_counts_ready_messages_and_consumers(broker):
    queue = broker.queue()
    broker.fill(queue, *"abcde")
    broker.consume(queue, prefetch=2).expect("a", "b")
    reply = broker.ch.queue_declare(queue).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 3, 1)


def test_server_named_queues(broker):
    names = [broker.ch.queue_declare("", exclusive=True).method.queue for _ in range(3)]
    assert len(set(names)) == 3 and all(name.startswith("amq.gen-") for name in names)
    broker.fill(names[1], "m")
    assert [broker.contents(name) for name in names] == [[], ["m"], []]


def test_empty_name_means_the_queue_last_declared_on_the_channel(broker):
    exchange, ch = broker.exchange("direct"), broker.channel()
    earlier, last = broker.queue_name(), broker.queue_name()
    ch.queue_declare(earlier)
    ch.queue_declare(last)
    broker.queue()
    ch.queue_bind("", exchange, "k")
    ch.queue_bind("", exchange, "")  # with both empty, the key is the queue's name as well
    broker.publish_keys(exchange, ["", last, "k"])
    assert get(ch, "", auto_ack=True).body == last
    assert ch.queue_purge("").method.message_count == 1
    ch.queue_delete("")
    assert (broker.queue_exists(earlier), broker.queue_exists(last)) == (True, False)


def test_empty_name_without_a_declared_queue_is_not_found(broker):
    broker.queue()
    with channel_error(404, broker.channel()) as ch:
        ch.basic_get("")


def test_exclusive_queue_is_locked_against_other_connections(broker):
    queue, exchange, other = (
        broker.queue(exclusive=True),
        broker.exchange("fanout"),
        broker.connect(),
    )
    for attempt in [
        lambda ch: ch.queue_declare(queue, exclusive=True),
        lambda ch: ch.queue_declare(queue, passive=True),
        lambda ch: ch.queue_bind(queue, exchange),
        lambda ch: ch.basic_get(queue),
        lambda ch: ch.basic_consume(queue, print),
        lambda ch: ch.queue_purge(queue),
        lambda ch: ch.queue_delete(queue),
    ]:
        with channel_error(405, other.channel()) as ch:
            attempt(ch)
    broker.channel(confirm=True, connection=other).basic_publish("", queue, "anyone may publish")
    assert get(broker.channel(), queue).body == "anyone may publish"


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_exclusive_queue_outlives_its_channel_but_not_its_connection(broker, ending):
    queue, wire = broker.queue_name(), broker.wire()
    wire.call(1, Queue.Declare(queue=queue, exclusive=True, durable=True), Queue.DeclareOk)
    wire.close_channel(1)
    assert broker.queue_exists(queue)
    getattr(wire, ending)()
    eventually(lambda: broker.queue_exists(queue), False)


def test_auto_delete_queue_goes_with_its_last_consumer(broker):
    queue = broker.queue(auto_delete=True)
    broker.fill(queue, "m")
    ch = broker.channel()
    get(ch, queue, auto_ack=True)  # a get is not a consumer
    ch.close()
    first, second = broker.consume(queue), broker.consume(queue)
    first.cancel()
    broker.fill(queue, "still here")
    second.expect("still here")
    second.cancel()
    eventually(lambda: broker.queue_exists(queue), False)


def test_auto_delete_exchange_goes_with_its_last_binding(broker):
    exchange = broker.exchange("direct", auto_delete=True)
    queue = broker.bound_queue(exchange, "a", "b")
    broker.ch.queue_unbind(queue, exchange, "a")
    assert broker.exchange_exists(exchange)
    broker.ch.queue_unbind(queue, exchange, "b")
    eventually(lambda: broker.exchange_exists(exchange), False)


def test_auto_delete_cascades_from_a_queue_up_through_exchanges(broker):
    front, back = (broker.exchange("fanout", auto_delete=True) for _ in range(2))
    broker.ch.exchange_bind(back, front)
    broker.ch.queue_delete(broker.bound_queue(back))
    eventually(lambda: [broker.exchange_exists(name) for name in (front, back)], [False, False])


def test_delete_queue_if_empty(broker):
    queue = broker.queue()
    broker.fill(queue, "m")
    with channel_error(406, broker.channel()) as ch:
        ch.queue_delete(queue, if_empty=True)
    assert get(broker.channel(), queue).body == "m"  # unacknowledged messages do not count
    broker.ch.queue_delete(queue, if_empty=True)
    assert not broker.queue_exists(queue)


def test_delete_queue_if_unused(broker):
    queue = broker.queue()
    consumer = broker.consume(queue)
    with channel_error(406, broker.channel()) as ch:
        ch.queue_delete(queue, if_unused=True)
    consumer.cancel()
    broker.fill(queue, "a", "b")
    assert broker.ch.queue_delete(queue, if_unused=True).method.message_count == 2


def test_delete_exchange_if_unused_looks_at_outgoing_bindings_only(broker):
    source, destination = broker.exchange("fanout"), broker.exchange("fanout")
    broker.ch.exchange_bind(destination, source)
    with channel_error(406, broker.channel()) as ch:
        ch.exchange_delete(source, if_unused=True)
    broker.ch.exchange_delete(destination, if_unused=True)
    broker.ch.exchange_delete(source, if_unused=True)
    assert not broker.exchange_exists(source)


def test_recreated_queues_and_exchanges_have_no_bindings(broker):
    exchange = broker.exchange("fanout")
    recreated, kept = broker.bound_queue(exchange), broker.bound_queue(exchange)
    broker.publish(exchange, "", "1")
    broker.ch.queue_delete(recreated)
    broker.queue(recreated)
    broker.publish(exchange, "", "2")
    broker.ch.exchange_delete(exchange)
    broker.exchange("fanout", exchange)
    broker.publish(exchange, "", "3")
    assert (broker.contents(recreated), broker.contents(kept)) == ([], ["1", "2"])


def test_a_binding_is_identified_by_key_and_arguments(broker):
    exchange = broker.exchange("headers")
    queue = broker.bound_queue(exchange, "k", "k", arguments={"a": 1, "b": 2})
    broker.ch.queue_unbind(queue, exchange, "k")
    broker.ch.queue_unbind(queue, exchange, "other", {"a": 1, "b": 2})
    broker.publish(exchange, "", "bound", headers={"a": 1, "b": 2})
    broker.ch.queue_unbind(queue, exchange, "k", {"b": 2, "a": 1})
    broker.publish(exchange, "", "unbound", headers={"a": 1, "b": 2})
    assert broker.contents(queue) == ["bound"]

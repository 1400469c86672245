"""Which queues a published message reaches."""

import pytest
from pika import BasicProperties
from pika.exceptions import UnroutableError
from pika.spec import Confirm

from broker import channel_error
from wire import headers_property


def test_direct_compares_keys_literally(broker):
    exchange = broker.exchange("direct")
    keys = ["a.*", "#", "", "Key", "khoá.键", "k" * 255]
    queues = [broker.bound_queue(exchange, key) for key in keys]
    broker.publish_keys(exchange, ["a.b", "key", "Key ", "k" * 254, *keys])
    assert [broker.contents(queue) for queue in queues] == [[key] for key in keys]


@pytest.mark.parametrize(
    "pattern, matches, misses",
    [
        ("", [""], ["a", "."]),
        ("a.*.b", ["a..b", "a.x.b"], ["a.b", "a...b"]),
        ("*.*", [".", "a.", ".a"], ["", "a", ".."]),
        ("a.#.b.#.c", ["a.b.c", "a.b.b.c.c", "a.c.b.x.c"], ["a.c", "a.b.c.x", "a.c.b"]),
        ("#.*.#", ["a", "a.b.c", "."], [""]),
        ("a*.#b", ["a*.#b"], ["a.b", "ax.b", "a*.x.b"]),
    ],
    ids=["empty", "empty-word", "only-dots", "backtracking", "at-least-one", "inside-a-word"],
)
def test_topic_edge_cases(broker, pattern, matches, misses):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, pattern)
    broker.publish_keys(exchange, misses + matches)
    assert broker.contents(queue) == matches


def test_topic_unbind_spares_patterns_with_the_same_prefix(broker):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, "a", "a.b", "a.b.c")
    other = broker.bound_queue(exchange, "a.b")
    broker.ch.queue_unbind(queue, exchange, "a.b")
    broker.publish_keys(exchange, ["a", "a.b", "a.b.c"])
    assert (broker.contents(queue), broker.contents(other)) == (["a", "a.b.c"], ["a.b"])


HEADER_SETS = {
    "none": None,
    "k": {"k": 1},
    "x": {"x-k": 2},
    "both": {"k": 1, "x-k": 2},
    "wrong": {"k": 2, "x-k": 1},
}


@pytest.mark.parametrize(
    "mode, matches, matches_without_pairs",
    [
        (None, ["k", "both"], list(HEADER_SETS)),
        ("all", ["k", "both"], list(HEADER_SETS)),
        ("any", ["k", "both"], []),
        ("all-with-x", ["both"], list(HEADER_SETS)),
        ("any-with-x", ["k", "x", "both"], []),
    ],
    ids=["default", "all", "any", "all-with-x", "any-with-x"],
)
def test_headers_match_modes(broker, mode, matches, matches_without_pairs):
    exchange = broker.exchange("headers")
    x_match = {"x-match": mode} if mode else {}
    with_pairs = broker.bound_queue(exchange, "ignored", arguments={**x_match, "k": 1, "x-k": 2})
    without_pairs = broker.bound_queue(exchange, arguments=x_match)
    for body, headers in HEADER_SETS.items():
        broker.publish(exchange, "anything", body, headers=headers)
    assert broker.contents(with_pairs) == matches
    assert broker.contents(without_pairs) == matches_without_pairs


def test_headers_void_value_asks_only_for_presence(broker):
    exchange = broker.exchange("headers")
    queue = broker.bound_queue(exchange, arguments={"k": None})
    for body, headers in {"text": {"k": "v"}, "false": {"k": False}, "other": {"j": "v"}}.items():
        broker.publish(exchange, "", body, headers=headers)
    assert broker.contents(queue) == ["text", "false"]


def test_headers_integers_match_across_widths_but_not_other_types(broker):
    exchange = broker.exchange("headers")
    queues = [broker.bound_queue(exchange, arguments={"n": value}) for value in (1, "1", True)]
    values = {
        "int8": b"b\1",
        "int16": b"s\0\1",
        "uint32": b"i\0\0\0\1",
        "int64": b"l" + bytes(7) + b"\1",
        "text": b"S\0\0\0\0011",
        "bool": b"t\1",
        "double": b"d\x3f\xf0" + bytes(6),
    }
    wire = broker.wire()
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    for body, value in values.items():
        wire.publish(1, exchange, "", body.encode(), properties=headers_property({"n": value}))
    wire.confirms(1, range(1, len(values) + 1))
    assert [broker.contents(queue) for queue in queues] == [
        ["int8", "int16", "uint32", "int64"],
        ["text"],
        ["bool"],
    ]


def test_headers_invalid_x_match_is_refused(broker):
    exchange, queue = broker.exchange("headers"), broker.queue()
    for mode in ("some", "ALL", 1):
        with channel_error(406, broker.channel()) as ch:
            ch.queue_bind(queue, exchange, "", {"x-match": mode})


def test_exchange_binding_keeps_the_original_exchange_and_key(broker):
    front, back = broker.exchange("topic"), broker.exchange("direct")
    queue = broker.bound_queue(back, "a.x", "b.x")
    broker.ch.exchange_bind(back, front, "a.*")
    broker.publish_keys(front, ["a.x", "a.y", "b.x"])
    assert [m.route for m in broker.drain(queue)] == [(front, "a.x")]
    broker.ch.exchange_unbind(back, front, "a.*")
    broker.publish_keys(front, ["a.x"])
    assert broker.contents(queue) == []


def test_several_paths_deliver_once(broker):
    top, left, right = (broker.exchange("fanout") for _ in range(3))
    queue = broker.bound_queue(top)
    for side in left, right:
        broker.ch.exchange_bind(side, top)
        broker.ch.queue_bind(queue, side, "")
    broker.publish(top, "", "m")
    assert broker.contents(queue) == ["m"]


def test_exchange_cycle_delivers_once(broker):
    ring = [broker.exchange("fanout") for _ in range(3)]
    queues = [broker.bound_queue(exchange) for exchange in ring]
    for source, destination in zip(ring, ring[1:] + ring[:1]):
        broker.ch.exchange_bind(destination, source)
    broker.ch.exchange_bind(ring[0], ring[0])
    broker.publish(ring[0], "", "first")
    broker.publish(ring[2], "", "second")
    assert [broker.contents(queue) for queue in queues] == [["first", "second"]] * 3


def test_internal_exchange_is_reachable_only_through_a_binding(broker):
    front, inner = broker.exchange("fanout"), broker.exchange("fanout", internal=True)
    queue = broker.bound_queue(inner)
    broker.ch.exchange_bind(inner, front)
    with channel_error(403, broker.channel()) as ch:
        ch.basic_publish(inner, "", "directly")
    broker.publish(front, "", "through front")
    assert broker.contents(queue) == ["through front"]


def test_alternate_exchange_gets_only_unroutable_messages(broker):
    alternate = broker.exchange("fanout")
    main = broker.exchange("direct", arguments={"alternate-exchange": alternate})
    wanted, rest = broker.bound_queue(main, "known"), broker.bound_queue(alternate)
    for key in "known", "unknown":
        broker.publish(main, key, key, mandatory=True)
    assert broker.contents(wanted) == ["known"]
    assert [m.route for m in broker.drain(rest)] == [(main, "unknown")]


def test_alternate_exchanges_chain_and_may_form_a_cycle(broker):
    names = [broker.exchange_name() for _ in range(3)]
    for name, alternate in zip(names, names[1:] + names[:1]):
        broker.exchange("direct", name, arguments={"alternate-exchange": alternate})
    queue = broker.bound_queue(names[2], "k")
    broker.publish(names[0], "k", "m", mandatory=True)
    with pytest.raises(UnroutableError):
        broker.publish(names[0], "other", "lost", mandatory=True)
    assert broker.contents(queue) == ["m"]


def test_alternate_exchange_may_be_declared_later(broker):
    alternate = broker.exchange_name()
    main = broker.exchange("direct", arguments={"alternate-exchange": alternate})
    with pytest.raises(UnroutableError):
        broker.publish(main, "k", "early", mandatory=True)
    queue = broker.bound_queue(broker.exchange("fanout", alternate))
    broker.publish(main, "k", "late", mandatory=True)
    assert broker.contents(queue) == ["late"]


def test_an_empty_alternate_exchange_is_none_and_not_the_default_exchange(broker):
    main, queue = broker.exchange("direct", arguments={"alternate-exchange": ""}), broker.queue()
    with pytest.raises(UnroutableError):
        broker.publish(main, queue, "m", mandatory=True)
    broker.expect(queue)


def test_match_on_a_dead_end_exchange_bypasses_the_alternate_and_is_returned(broker):
    alternate, dead_end = broker.exchange("fanout"), broker.exchange("fanout")
    main = broker.exchange("direct", arguments={"alternate-exchange": alternate})
    rest = broker.bound_queue(alternate)
    broker.ch.exchange_bind(dead_end, main, "k")
    with pytest.raises(UnroutableError):
        broker.publish(main, "k", "m", mandatory=True)
    assert broker.contents(rest) == []


def test_mandatory_return_carries_the_whole_message(broker):
    exchange = broker.exchange("direct")
    properties = {"message_id": "id", "headers": {"h": 1}, "priority": 3}
    with pytest.raises(UnroutableError) as caught:
        broker.publish(exchange, "k", "m", mandatory=True, **properties)
    [returned] = caught.value.messages
    assert (returned.method.reply_code, returned.method.reply_text[:8]) == (312, "NO_ROUTE")
    assert (returned.method.exchange, returned.method.routing_key) == (exchange, "k")
    assert (vars(returned.properties), returned.body) == (vars(BasicProperties(**properties)), b"m")


def test_publish_to_a_missing_exchange_closes_the_channel(broker):
    with channel_error(404, broker.channel()) as ch:
        ch.basic_publish(broker.name(), "", "m")


def test_cc_and_bcc_add_routing_keys_and_bcc_is_hidden(broker):
    exchange = broker.exchange("direct")
    queues = [
        broker.bound_queue(exchange, *keys)
        for keys in (["to"], ["cc"], ["bcc"], ["to", "cc", "bcc"])
    ]
    other = broker.bound_queue(exchange, "other")
    broker.publish(exchange, "to", "m", headers={"CC": ["cc"], "BCC": ["bcc"], "h": 1})
    for queue in queues:
        assert [(m.route, m.headers) for m in broker.drain(queue)] == [
            ((exchange, "to"), {"CC": ["cc"], "h": 1})
        ]
    assert broker.contents(other) == []


def test_cc_works_on_default_and_topic_exchanges(broker):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, "a.*")
    broker.publish("", broker.name(), "default", mandatory=True, headers={"CC": [queue, queue]})
    broker.publish(exchange, "b", "topic", mandatory=True, headers={"CC": ["a.1", "a.2"]})
    assert broker.contents(queue) == ["default", "topic"]


def test_cc_and_bcc_must_be_arrays(broker):
    queue = broker.queue()
    for header in "CC", "BCC":
        with channel_error(406, broker.channel()) as ch:
            ch.basic_publish("", queue, "m", BasicProperties(headers={header: queue}))
    assert broker.contents(queue) == []


def test_user_id_must_name_the_logged_in_user(broker):
    queue, user = broker.queue(), broker.parameters.credentials.username
    with channel_error(406, broker.channel()) as ch:
        ch.basic_publish("", queue, "m", BasicProperties(user_id=user + "-other"))
    broker.fill(queue, "m", user_id=user)
    broker.fill(queue, "m")
    assert [m.properties.user_id for m in broker.drain(queue)] == [user, None]

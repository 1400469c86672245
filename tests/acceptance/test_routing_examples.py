"""Worked examples of the four standard exchange types."""

import pytest
from pika.exceptions import UnroutableError

TOPIC_KEYS = ["don", "don.vn", "don.vn.gap", "don.us.thuong", "gap", "don.vn.gap.them", ""]
TOPIC_TABLE = {  # one column per key above; x marks a match
    "don.vn.gap": "..x....",
    "don.*.gap": "..x....",
    "don.#": "xxxx.x.",
    "*.vn.*": "..x....",
    "#": "xxxxxxx",
    "*": "x...x..",
    "#.gap": "..x.x..",
    "don.*": ".x.....",
    "*.*.*": "..xx...",
}


@pytest.mark.parametrize("pattern", TOPIC_TABLE)
def test_topic_table(broker, pattern):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, pattern)
    broker.publish_keys(exchange, TOPIC_KEYS)
    marks = TOPIC_TABLE[pattern]
    assert broker.contents(queue) == [key for key, mark in zip(TOPIC_KEYS, marks) if mark == "x"]


def test_only_a_dot_separates_words_and_case_matters(broker):
    exchange = broker.exchange("topic")
    queue = broker.bound_queue(exchange, "a.b")
    broker.publish_keys(exchange, ["a.b", "a-b", "a..b", "a.b.", "A.b"])
    assert broker.contents(queue) == ["a.b"]


def test_orange_rabbit_lazy(broker):
    exchange = broker.exchange("topic")
    q1 = broker.bound_queue(exchange, "*.orange.*")
    q2 = broker.bound_queue(exchange, "*.*.rabbit", "lazy.#")
    broker.publish_keys(
        exchange,
        [
            "quick.orange.rabbit",
            "lazy.orange.elephant",
            "quick.orange.fox",
            "lazy.brown.fox",
            "lazy.pink.rabbit",
            "quick.brown.fox",
        ],
    )
    assert broker.contents(q1) == [
        "quick.orange.rabbit",
        "lazy.orange.elephant",
        "quick.orange.fox",
    ]
    assert broker.contents(q2) == [
        "quick.orange.rabbit",
        "lazy.orange.elephant",
        "lazy.brown.fox",
        "lazy.pink.rabbit",
    ]


def test_leading_and_trailing_wildcards(broker):
    exchange = broker.exchange("topic")
    queues = {pattern: broker.bound_queue(exchange, pattern) for pattern in ["a.*.*", "a.#", "#.c"]}
    broker.publish_keys(exchange, ["a.c", "a.b.c", "a.b.c.d", "b.c.d.a", "c.d.e"])
    assert {pattern: broker.contents(queue) for pattern, queue in queues.items()} == {
        "a.*.*": ["a.b.c"],
        "a.#": ["a.c", "a.b.c", "a.b.c.d"],
        "#.c": ["a.c", "a.b.c"],
    }


def test_overlapping_patterns_deliver_once(broker):
    exchange = broker.exchange("topic")
    queues = [broker.bound_queue(exchange, f"{w}.#", f"#.{w}.#", f"#.{w}") for w in "abc"]
    broker.publish_keys(exchange, ["a.b.c", "a.a.a"])
    assert [broker.contents(queue) for queue in queues] == [
        ["a.b.c", "a.a.a"],
        ["a.b.c"],
        ["a.b.c"],
    ]


def test_default_exchange_routes_by_queue_name(broker):
    a, b, c = broker.queue(), broker.queue(), broker.queue()
    broker.publish("", a, "for a", mandatory=True)
    broker.publish("", c, "for c", mandatory=True)
    with pytest.raises(UnroutableError):
        broker.publish("", broker.name(), "for d", mandatory=True)
    assert [broker.contents(queue) for queue in (a, b, c)] == [["for a"], [], ["for c"]]


def test_direct_picks_the_queue_with_the_same_key(broker):
    exchange = broker.exchange("direct")
    queues = [broker.bound_queue(exchange, key) for key in ("to_a", "to_b", "to_c")]
    broker.publish_keys(exchange, ["to_b"])
    assert [broker.contents(queue) for queue in queues] == [[], ["to_b"], []]


def test_direct_queue_with_two_keys(broker):
    exchange = broker.exchange("direct")
    one = broker.bound_queue(exchange, "orange")
    two = broker.bound_queue(exchange, "banana", "apple")
    other = broker.bound_queue(exchange, "Y")
    broker.publish_keys(exchange, ["orange", "banana", "apple", "X"])
    assert [broker.contents(queue) for queue in (one, two, other)] == [
        ["orange"],
        ["banana", "apple"],
        [],
    ]


def test_fanout_ignores_keys(broker):
    exchange = broker.exchange("fanout")
    queues = [broker.bound_queue(exchange, key) for key in ("", "one", "two")]
    unbound = broker.queue()
    broker.publish_keys(exchange, ["", "one", unbound])
    assert [broker.contents(queue) for queue in queues] == [["", "one", unbound]] * 3
    assert broker.contents(unbound) == []


def test_headers_one_pair_satisfies_any_but_not_all(broker):
    exchange = broker.exchange("headers")
    pairs = {"key1": "value1", "key2": "value2"}
    any_pair = broker.bound_queue(exchange, arguments={"x-match": "any", **pairs})
    all_pairs = broker.bound_queue(exchange, arguments={"x-match": "all", **pairs})
    broker.publish(exchange, "", "m", headers={"key1": "value1"})
    assert (broker.contents(any_pair), broker.contents(all_pairs)) == (["m"], [])


def test_headers_all_means_every_pair_of_the_binding_not_of_the_message(broker):
    exchange = broker.exchange("headers")
    b = broker.bound_queue(exchange, arguments={"x-match": "all", "from": "a", "to": "b"})
    c = broker.bound_queue(exchange, arguments={"x-match": "any", "from": "a", "to": "c"})
    for body, headers in {
        "a to b": {"from": "a", "to": "b"},
        "only from": {"from": "a"},
        "only to c": {"to": "c"},
        "with extra": {"from": "a", "to": "b", "via": "z"},
        "z to b": {"from": "z", "to": "b"},
    }.items():
        broker.publish(exchange, "", body, headers=headers)
    assert broker.contents(b) == ["a to b", "with extra"]
    assert broker.contents(c) == ["a to b", "only from", "only to c", "with extra"]

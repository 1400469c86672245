"""The indexed exchanges against naive matchers, while bindings come and go at random."""

import random

import pytest

from broker import bodies

QUEUES, STEPS, PUBLISHES_PER_STEP = 8, 240, 3


def words_match(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(words_match(pattern[1:], words[n:]) for n in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and words_match(pattern[1:], words[1:])


class Topic:
    name = "topic"

    def binding(self, rng):
        words = rng.choices(["a", "b", "ab", "", "*", "#"], [4, 4, 1, 1, 3, 2], k=rng.randint(0, 5))
        return ".".join(words), {}

    def message(self, rng):
        words = rng.choices(["a", "b", "ab", "", "c", "*"], [8, 8, 2, 2, 2, 1], k=rng.randint(0, 6))
        return ".".join(words), None

    def matches(self, pattern, _arguments, key, _headers):
        return words_match(*(text.split(".") if text else [] for text in (pattern, key)))


class Headers:
    name = "headers"
    NAMES, VALUES = ["a", "b", "c", "d", "x-e"], [1, 2, "1", "", True, None]

    def pairs(self, rng, count):
        return {name: rng.choice(self.VALUES) for name in sorted(rng.sample(self.NAMES, count))}

    def binding(self, rng):
        [count] = rng.choices([0, 1, 2, 3], [1, 8, 12, 4])
        mode = rng.choice([None, "all", "any", "all-with-x", "any-with-x"])
        return rng.choice(["", "k"]), self.pairs(rng, count) | ({"x-match": mode} if mode else {})

    def message(self, rng):
        return "ignored", self.pairs(rng, rng.randint(0, 5)) or None

    def matches(self, _pattern, arguments, _key, headers):
        mode, headers = arguments.get("x-match", "all"), headers or {}
        verdicts = [
            name in headers and (value is None or repr(value) == repr(headers[name]))
            for name, value in arguments.items()
            if name != "x-match" and (mode.endswith("-with-x") or not name.startswith("x-"))
        ]
        return all(verdicts) if mode.startswith("all") else any(verdicts)


class Model:
    """Applies each step to the broker and to a plain list of bindings."""

    def __init__(self, broker, kind, seed):
        self.broker, self.kind, self.rng = broker, kind, random.Random(seed)
        self.exchange = broker.exchange(kind.name)
        self.expected = {broker.queue(): [] for _ in range(QUEUES)}
        self.bindings = {}  # by their repr, because 1 == True
        self.deliveries = 0

    def any_queue(self):
        return self.rng.choice(list(self.expected))

    def any_binding(self):
        if self.bindings:
            return self.rng.choice(list(self.bindings.values()))
        return self.any_queue(), *self.kind.binding(self.rng)

    def bind(self, queue, key, arguments):
        self.broker.ch.queue_bind(queue, self.exchange, key, arguments)
        self.bindings[repr((queue, key, arguments))] = queue, key, arguments

    def unbind(self, queue, key, arguments):
        self.broker.ch.queue_unbind(queue, self.exchange, key, arguments)
        self.bindings.pop(repr((queue, key, arguments)), None)

    def replace(self, queue):
        self.check(queue)
        self.broker.ch.queue_delete(queue)
        self.broker.queue(queue)
        self.bindings = {name: bound for name, bound in self.bindings.items() if bound[0] != queue}

    def change(self, growing):
        changes = [
            (
                8 if growing else 2,
                lambda: self.bind(self.any_queue(), *self.kind.binding(self.rng)),
            ),
            (2, lambda: self.bind(self.any_queue(), *self.any_binding()[1:])),
            (3 if growing else 10, lambda: self.unbind(*self.any_binding())),
            (1, lambda: self.unbind(self.any_queue(), *self.any_binding()[1:])),
            (0.3, lambda: self.replace(self.any_queue())),
        ]
        weights, actions = zip(*changes)
        self.rng.choices(actions, weights)[0]()

    def publish(self, step):
        key, headers = self.kind.message(self.rng)
        body = f"step {step}: {key!r} {headers}"
        self.broker.publish(self.exchange, key, body, headers=headers)
        for queue in {q for q, *b in self.bindings.values() if self.kind.matches(*b, key, headers)}:
            self.expected[queue].append(body)

    def check(self, queue):
        assert bodies(self.broker.drain(queue)) == self.expected[queue]
        self.deliveries += len(self.expected[queue])
        self.expected[queue] = []


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Topic(), Headers()], ids=lambda kind: kind.name)
def test_routing_agrees_with_a_naive_matcher(broker, kind, seed):
    model = Model(broker, kind, seed)
    for step in range(STEPS):
        model.change(growing=step % 120 < 70)
        for _ in range(PUBLISHES_PER_STEP):
            model.publish(step)
    for queue in model.expected:
        model.check(queue)
    share = model.deliveries / (QUEUES * STEPS * PUBLISHES_PER_STEP)
    assert 0.05 < share < 0.8, "the generators must produce both matches and misses"

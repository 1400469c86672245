"""x-local-random, which RabbitMQ has without any plugin since 4.0."""

import pytest

from definitions_support import binding, exchange, load, queue

pytestmark = pytest.mark.moonhare_only


def test_an_export_that_has_it_loads_and_routes(server):
    document = {
        "rabbit_version": "4.2.0",
        "exchanges": [exchange("calls", "x-local-random")],
        "queues": [queue("a"), queue("b")],
        "bindings": [binding("calls", "a"), binding("calls", "b")],
    }
    load(server, document)
    broker = server.restart("kill")
    broker.publish("calls", "any", "once")
    assert broker.contents("a") + broker.contents("b") == ["once"]

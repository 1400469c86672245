"""A memory limit too low for any traffic stops publishers, also on an empty broker."""

import pytest

from backlog import Publisher, expect_numbers, fill


@pytest.mark.parametrize("limit", ["1", "63KiB"])
def test_the_first_message_waits_until_the_limit_is_raised(server, limit):
    publisher = Publisher(server.broker)
    server.reconfigure(f"limits: {{memory: {limit}}}")
    assert server.http("/api/health/checks/alarms").status_code == 503
    assert publisher.expect_block() == "low on memory"
    assert server.broker.depth(publisher.queue) == 0
    server.reconfigure("")
    publisher.expect_release()
    expect_numbers(server.broker, publisher.queue, range(1))


def test_consumers_drain_the_queues_and_publishers_stay_blocked(server):
    broker = server.broker
    fill(broker, broker.queue("q", durable=True), range(2000))
    server.reconfigure("limits: {memory: 1}")
    expect_numbers(broker, "q", range(2000))
    assert Publisher(broker).expect_block() == "low on memory"

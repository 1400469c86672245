"""Shovels of a Server, through its HTTP API, and a move that is interrupted by a kill."""

import time

import pytest

from api_support import Api, path
from backlog import fill, receive
from wire import PATIENCE

LOCAL = "amqp://"


class Shovel:
    """The shovel `name` in the vhost "/". In keys, an underscore stands for a hyphen."""

    def __init__(self, server, name="mover", user=("guest", "guest")):
        self.api, self.name = Api.of(server).login(user), name
        self.path = path("parameters", "shovel", "/", name)

    def attempt(self, **keys):
        """Both ends are local unless the keys say otherwise; None leaves a key out."""
        keys = {"src_uri": LOCAL, "dest_uri": LOCAL, "reconnect_delay": 0.05, **keys}
        value = {key.replace("_", "-"): each for key, each in keys.items() if each is not None}
        return self.api.request("PUT", self.path, {"value": value})

    def put(self, **keys):
        response = self.attempt(**keys)
        assert response.ok, response.text
        return self

    def run(self, **keys):
        self.put(**keys).expect(state="running")
        return self

    def delete(self):
        self.api.delete(self.path)

    def restart(self):
        self.api.delete(f"/shovels/vhost/%2F/{self.name}/restart")

    @property
    def status(self):
        listed = self.api.get("/shovels")
        return next((each for each in listed if each["name"] == self.name), {})

    def wait(self, holds, patience=PATIENCE):
        deadline = time.monotonic() + patience
        while not holds(status := self.status):
            if time.monotonic() > deadline:
                pytest.fail(f"the shovel stays at {status}")
            time.sleep(0.005)
        return status

    def expect(self, **fields):
        return self.wait(lambda status: fields.items() <= status.items())

    def expect_failure(self, words):
        return self.wait(lambda status: words in status.get("reason", ""))

    def expect_end(self):
        self.wait(lambda status: not status)
        assert self.api.status("GET", self.path) == 404


def move_with_kill(holder, source, destination, victim, count, prefetch, patience=30):
    """Moves persistent messages, kills and restarts the victim meanwhile, and expects them all.
    Each server is a Server, or acts like one. Returns how many messages the source had yet to
    deliver just before the kill, and how many arrived twice."""
    queue = source.broker.queue(durable=True)
    arrivals = destination.broker.queue(durable=True)
    fill(source.broker, queue, range(count))
    shovel = Shovel(holder).put(
        src_uri=LOCAL if source is holder else source.url,
        dest_uri=LOCAL if destination is holder else destination.url,
        src_queue=queue,
        dest_queue=arrivals,
        src_prefetch_count=prefetch,
    )
    shovel.wait(lambda status: status["forwarded"] >= count // 4, patience)
    left = source.broker.depth(queue)
    victim.restart("kill")
    shovel.wait(lambda status: status["state"] == "running", patience)
    wire, arrived = destination.broker.wire(), []
    wire.consume(1, arrivals, no_ack=True)
    missing = set(range(count))
    while missing:
        numbers = [number for number, _ in receive(wire, 1, 100, ack=False)]
        arrived += numbers
        missing.difference_update(numbers)
    shovel.delete()
    return left, len(arrived) - count

"""The mechanism ANONYMOUS is guest with its well-known password, and no more than that."""

import pika
import pytest
from pika.spec import Connection

from broker import eventually
from wire import Wire


def answer_to_anonymous(server):
    wire = Wire(pika.ConnectionParameters("127.0.0.1", server.amqp_port))
    assert b"ANONYMOUS" in wire.start().mechanisms.split()
    wire.log_in(mechanism="ANONYMOUS")
    with wire.socket:
        return wire.read().method


def test_it_logs_in_as_guest(server):
    def anonymous_users():
        listed = server.http("/api/connections").json()
        return [each["user"] for each in listed if each["auth_mechanism"] == "ANONYMOUS"]

    server.broker.wire(mechanism="ANONYMOUS").round_trip(1)
    eventually(anonymous_users, ["guest"])


@pytest.mark.parametrize("user", ["guest", "ann"])
def test_it_is_refused_without_the_well_known_login(serve, user):
    server = serve(environment={"MOONHARE_DEFAULT_USER": user, "MOONHARE_DEFAULT_PASS": "secret"})
    answer = answer_to_anonymous(server)
    assert isinstance(answer, Connection.Close)
    assert answer.reply_code == 403

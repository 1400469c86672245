"""The first user, guest's confinement to loopback, and the slowing of those who guess."""

import contextlib
import fcntl
import select
import socket
import time

import pika
import pytest
from pika.spec import Connection

from server import Server
from wire import PATIENCE, Wire

SIOCGIFADDR = 0x8915
FIRST_USER = {"MOONHARE_DEFAULT_USER": "ann", "MOONHARE_DEFAULT_PASS": "first secret"}


def attempt(server, user, password, source="127.0.0.1", mechanism="PLAIN"):
    """Returns a wire on which the answer is to come."""
    credentials = pika.PlainCredentials(user, password)
    wire = Wire(pika.ConnectionParameters("127.0.0.1", server.amqp_port, credentials=credentials))
    wire.drop()
    wire.socket = socket.create_connection(("127.0.0.1", server.amqp_port), PATIENCE, (source, 0))
    wire.start()
    wire.log_in(mechanism=mechanism)
    return wire


def is_let_in(*arguments, **options):
    wire = attempt(*arguments, **options)
    with wire.socket:
        return isinstance(wire.read().method, Connection.Tune)


def add_user(server, name, password):
    assert server.http(f"/api/users/{name}", "PUT", json={"password": password, "tags": ""}).ok


@pytest.fixture
def own_address():
    """An address of this machine that is not loopback."""
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                found = fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24]
                if found[0] != 127:
                    return socket.inet_ntoa(found)
    pytest.skip("this machine has loopback addresses only")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_environment_replaces_guest_on_the_first_start_only(serve, ending):
    server = serve(environment=FIRST_USER)
    for environment in {"MOONHARE_DEFAULT_USER": "bob", "MOONHARE_DEFAULT_PASS": "other"}, {}:
        wire = attempt(server, "ann", "first secret")
        wire.tune()
        wire.call(0, Connection.Open("/"), Connection.OpenOk)
        wire.close()
        server.environment = environment
        getattr(server, ending)()
        server.start()
        assert not is_let_in(server, "guest", "guest")
        assert not is_let_in(server, "bob", "other")
    users = server.http("/api/users", auth=("ann", "first secret")).json()
    assert [(user["name"], user["tags"]) for user in users] == [("ann", ["administrator"])]


def test_environment_changes_nothing_in_a_folder_that_was_used(serve):
    server = serve()
    server.environment = FIRST_USER
    server.restart()
    assert not is_let_in(server, "ann", "first secret")


def test_default_user_without_a_password_stops_the_start(tmp_path):
    server = Server(tmp_path, environment={"MOONHARE_DEFAULT_USER": "ann"})
    with contextlib.closing(server):
        server.launch()
        server.expect_exit(1)
        assert "needs MOONHARE_DEFAULT_PASS" in server.log
        server.environment = FIRST_USER
        server.start()
        assert is_let_in(server, "ann", "first secret")


def test_only_guest_is_confined_to_loopback(serve, own_address):
    server = serve()
    add_user(server, "ann", "secret")
    assert is_let_in(server, "ann", "secret", own_address)
    assert not is_let_in(server, "guest", "guest", own_address)
    server.wait_for_log(f"login refused.*{own_address}.*loopback")
    with socket.create_connection(("127.0.0.1", server.http_port), 5, (own_address, 0)) as peer:
        peer.sendall(
            b"GET /api/overview HTTP/1.1\r\nHost: localhost\r\n"
            b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n"
        )
        assert peer.recv(100).startswith(b"HTTP/1.1 401")


def test_guesses_wait_in_line_and_others_do_not(serve):
    server = serve()
    for name in "ann", "bob", "eve":
        add_user(server, name, "right")
    assert is_let_in(server, "ann", "right")
    guesses = [attempt(server, "ann", f"guess {number}").socket for number in range(12)]

    def first_answer(*wires):
        """Of several, as any one may by chance share its record with the guesser's."""
        ready = select.select([wire.socket for wire in wires], [], [], PATIENCE)[0]
        return next(wire for wire in wires if wire.socket in ready).read().method

    assert is_let_in(server, "ann", "right")
    other_users = (attempt(server, name, "right") for name in ("bob", "eve"))
    assert isinstance(first_answer(*other_users), Connection.Tune)
    other_hosts = (attempt(server, "ann", "right", f"127.0.0.{last}") for last in (2, 3))
    assert isinstance(first_answer(*other_hosts), Connection.Tune)
    assert len(select.select(guesses, [], [], 0)[0]) < len(guesses)


def test_failures_over_http_slow_amqp_too_even_for_the_right_guess(serve):
    server = serve(environment=FIRST_USER)
    began = time.monotonic()
    for _ in range(4):
        assert server.http("/api/overview", auth=("ann", "wrong")).status_code == 401
    assert is_let_in(server, "ann", "first secret")
    assert time.monotonic() - began > 0.3


@pytest.mark.parametrize("form", ["text", "json"])
def test_no_password_is_logged(serve, form):
    server = serve(f"log: {{format: {form}}}", environment=FIRST_USER)
    admin = "ann", "first secret"
    assert is_let_in(server, *admin)
    assert not is_let_in(server, "ann", "wrong secret")
    assert not is_let_in(server, "nobody", "wrong secret", mechanism="AMQPLAIN")
    assert server.http("/api/overview", auth=("ann", "wrong secret")).status_code == 401
    assert server.http("/api/users/b", "PUT", admin, json={"password": "a secret", "tags": ""}).ok
    assert not server.http("/api/users/c", "PUT", admin, data='{"password": "secret').ok
    wire = Wire(pika.ConnectionParameters("127.0.0.1", server.amqp_port))
    wire.start()
    wire.send(0, Connection.StartOk({}, "PLAIN", b"ann secret", "en_US"))
    wire.expect_refusal()
    wire.drop()
    server.stop()
    assert server.log.count("login refused") >= 2
    assert "secret" not in server.log

"""moonharectl's help and command line, and how it reaches a broker or fails to."""

import json
import re
import socket

import pytest

import admin_support
from control import STAGE, Control, execute
from server import ROOT
from tls_support import AUTHORITY, Certificate, TlsServer, files_of, server_certificate, tls_config

pytestmark = pytest.mark.moonhare_only


@pytest.fixture
def alone(tmp_path):
    """With no broker."""
    return Control(tmp_path)


def examples_in(help_text):
    examples = re.findall(r"^  (.*)", help_text.partition("\nExamples:\n")[2], re.MULTILINE)
    assert examples, help_text
    return examples


@pytest.mark.time_limit(180)
def test_every_example_in_the_help_works(server, ctl):
    server.write("backup.json", json.dumps(STAGE))
    server.write("password.txt", "secret\n")
    server.write("order.json", "{}")
    overview = ctl("--help")
    commands = re.findall(r"^  ([a-z]\S*(?: \S+)?)  ", overview, re.MULTILINE)
    assert len(commands) > 50
    for help_text in [overview, *(ctl("help", *command.split()) for command in commands)]:
        server.http("/api/definitions", "POST", json=STAGE).raise_for_status()
        if help_text.startswith("Usage: moonharectl get"):
            for example in examples_in(help_text):
                ctl("publish", "", "orders", example)
        if help_text.startswith("Usage: moonharectl close"):
            server.broker.channel()
        for example in examples_in(help_text):
            ctl.shell(example)
        assert max(map(len, help_text.splitlines())) <= 100, help_text


def test_every_example_and_command_in_the_manual_works(ctl):
    manual = (ROOT / "docs/moonharectl.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines()
    assert len(lines) > 15
    for line in lines:
        ctl.shell(line)
    table = manual.partition("## Commands")[2].split("\n\n")[1]
    for words, operands in re.findall(r"`([a-z][a-z -]*?) ([A-Z\[][^`]*)`", table):
        assert f" {operands} " in ctl("help", *words.split()).splitlines()[0]


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("queues", "list queues"),
        ("queue ls", "list queues"),
        ("list_queues", "list queues"),
        ("topic permissions", "list topic-permissions"),
        ("list_operator_policies", "list operator-policies"),
        ("queues create", "declare queue"),
        ("remove user", "delete user"),
        ("change_password", "set password"),
        ("clear policy", "delete policy"),
        ("delete_user limit", "delete user"),
        ("publish messages", "publish"),
        ("list_commands", "list commands"),
    ],
)
def test_other_ways_to_name_a_command(alone, typed, meant):
    usage = alone(*typed.split(), "--help")
    assert re.match(f"Usage: moonharectl {meant} [A-Z[]", usage)


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("qeues", "the nearest is 'list queues'"),
        ("delete qeueu a", "the nearest is 'delete queue'"),
        ("list_user_permissions a", "the nearest is 'list permissions'"),
        ("delete", "one of: queue, exchange"),
        ("declare queue", "needs NAME; see moonharectl declare queue --help"),
        ("queues --srot name", "the nearest is --sort"),
        ("--vhots a queues", "unknown option --vhots; the nearest is --vhost"),
        ("status --sort name", "unknown option --sort"),
        ("queues --sort", "--sort needs a value"),
        ("queues --sort --json", "--sort needs a value"),
        ("queues --json=no", "--json takes no value"),
        ("queues -p a -p b", "-p is given twice"),
        ("queues --name (", "not a regular expression"),
        ("users --vhost a", "--vhost does not apply"),
        ("peek a --count -1", "--count must be a whole number"),
        ("get a --raw --json", "not both"),
        ("publish a b -H colour", "-H must be NAME=VALUE"),
        ("publish a b c --file d", "not both"),
        ("status --url amqp://localhost", "the URL must look like"),
        ("status --cacert a", "need a --url with https"),
    ],
)
def test_mistakes_are_named_before_any_request(alone, arguments, complaint):
    assert complaint in alone.error(2, *arguments.split())


def test_an_empty_name_cannot_turn_into_another_path(alone):
    assert "NAME must be a name" in alone.error(2, "purge", "")


def test_any_name_reaches_its_own_queue(ctl):
    names = ["..", ".", "a/b", "%2F", "a b+c?d#e", "-x", "queue", "{vhost}", "队列"]
    for name in names:
        ctl("declare", "queue", "--", name)
    assert sorted(name for (name,) in ctl.rows("queues", "name")) == sorted(names)
    for name in names:
        ctl("delete", "queue", "--", name)
    assert ctl.json("queues") == []


def test_the_url_may_come_from_the_environment(server, alone):
    assert "queues: 0" in alone("status", MOONHARECTL_URL=server.http_url)
    line = alone.error(1, "status", "--data-dir", "none", MOONHARECTL_URL=server.http_url)
    assert "no broker is running on the data folder none" in line


def test_an_alarm_fails_health_but_not_status(serve):
    ctl = Control(serve("limits: {disk_free: 1000TiB}").folder)
    assert "disk" in ctl.error(5, "health")
    assert "disk" in ctl.json("status")["alarms"][0]


def test_https_with_an_authority_and_a_client_certificate(serve):
    client = Certificate("operator", AUTHORITY)
    files = {**files_of(server_certificate()), "me.pem": client.pem, "me.key": client.key}
    server = serve(tls_config("client_certificates: required"), files)
    ctl = Control(server.folder)
    status = ("status", "--url", f"https://127.0.0.1:{TlsServer(server).https_port}")
    identity = ("--cert", "me.pem", "--key", "me.key")
    assert "alarms: none" in ctl(*status, *identity, "--cacert", "ca.pem")
    assert "not trusted (see --cacert)" in ctl.error(1, *status, *identity)
    assert "none.pem" in ctl.error(1, *status, *identity, "--cacert", "none.pem")
    ctl.error(1, *status, "--cacert", "ca.pem")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening, f"http://127.0.0.1:{listening.getsockname()[1]}"


def reply(peer, body):
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def test_a_slow_listing_shows_progress_and_asks_only_for_its_columns(alone, listener):
    listening, url = listener
    terminal = alone.terminal("--url", f"{url}/prefix", "queues", "name", "--sort", "state")
    with listening.accept()[0] as peer:
        assert peer.recv(4096).startswith(b"GET /prefix/api/queues?columns=name,state ")
        terminal.wait_for("waiting for the broker")
        reply(peer, b'[{"name": "q", "state": "running"}]')
        assert terminal.finish().endswith("\r\x1b[Kname\nq\n")


def test_a_silent_server(alone, listener):
    assert "no answer in time" in alone.error(1, "--url", listener[1], "status", "--timeout", "1")


def test_a_server_that_is_no_broker(alone, listener):
    listening, url = listener
    terminal = alone.terminal("--url", url, "queues")
    with listening.accept()[0] as peer:
        peer.recv(4096)
        reply(peer, b"<html>")
        assert "is not a broker's" in terminal.finish(1)


def test_a_url_as_people_write_it(ctl, server):
    for ending in "/", "/api", "/api/":
        assert ctl.rows("users", "name", "--url", server.http_url + ending) == [["guest"]]
    amqp_port = f"127.0.0.1:{server.amqp_port}"
    assert "does not answer in HTTP" in ctl.error(1, "users", "--url", amqp_port)


def test_a_handshake_without_an_answer_has_changed_nothing(alone, listener):
    url = listener[1].replace("http", "https")
    assert "nothing was sent" in alone.error(1, "--url", url, "status", "--timeout", "1")


@pytest.mark.parametrize("options", ["", "--json"])
def test_an_endless_command_ends_with_its_output(serve, options):
    endless = admin_support.command("endless", "repeat out:row { n = 1 } until false")
    folder = admin_support.Admin(serve, endless).server.folder
    result = execute(["sh", "-c", f"moonharectl run endless {options} >/dev/full"], folder, 1)
    assert b"cannot write the output" in result.stderr

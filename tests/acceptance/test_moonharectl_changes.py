"""moonharectl's commands that change topology, users and definitions."""

import json
import re
import stat

import pika
import pytest

from broker import eventually, pump
from control import POLICY, STAGE, Control

pytestmark = pytest.mark.moonhare_only


def log_in(server, user, password):
    return server.http("/api/whoami", auth=(user, password))


def test_unbind_removes_only_the_binding_with_that_key_and_those_arguments(ctl):
    ctl("declare", "queue", "q")
    binding = ("amq.topic", "q", "a/b.#")
    for arguments in ((), ("-a", "n=1"), ("-a", "n=2")):
        ctl("bind", *binding, *arguments)
    assert "no binding" in ctl.error(3, "unbind", *binding, "-a", "n=3")
    ctl("unbind", *binding, "-a", "n=1")
    ctl("unbind", *binding)
    assert ctl.rows("bindings", "arguments", "--name", "topic") == [['{"n":2}']]


def test_declare_purge_and_delete(server, ctl):
    assert (
        ctl("declare", "queue", "q", "-a", "x-max-length=2") == "declared queue 'q' in vhost '/'\n"
    )
    assert "x-max-length" in ctl.error(1, "declare", "queue", "q")
    server.broker.fill("q", *"abc")
    assert "messages: 2" in ctl("show", "queue", "q").splitlines()
    ctl.error(1, "delete", "queue", "q", "--if-empty")
    assert ctl("purge", "q", "--quiet") == ""
    assert ctl.json("delete", "queue", "q", "--if-empty") == {"status": "ok"}
    assert "queue 'q' in vhost '/'" in ctl.error(3, "delete", "queue", "q")
    assert "vhost 'none'" in ctl.error(3, "declare", "queue", "q", "-p", "none")


def test_a_closed_client_is_told_why(server, ctl):
    connection = pika.BlockingConnection(pika.URLParameters(server.url))
    eventually(lambda: len(ctl.rows("connections")), 1)
    ((name,),) = ctl.rows("connections", "name")
    assert "one line" in ctl.error(2, "close", "connection", name, "a\r\nHost: b")
    ctl("close", "connection", name, "moving house")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="moving house"):
        pump(connection, lambda: False)


def test_a_change_to_a_user_keeps_the_rest(server, ctl):
    ctl("add", "user", "bob", "--tags", "management", stdin="\ufeffmật khẩu\r\nmore\n".encode())
    assert "exists" in ctl.error(1, "add", "user", "bob", "other")
    ctl("set", "tags", "bob", "monitoring", "policymaker")
    assert log_in(server, "bob", "mật khẩu".encode()).ok
    ctl("change_password", "bob", "new")
    assert log_in(server, "bob", "new").json()["tags"] == ["monitoring", "policymaker"]
    assert "empty" in ctl.error(1, "set", "password", "bob", stdin=b"\n")
    ctl.error(3, "set", "password", "nobody", "new")


@pytest.mark.parametrize("again, status", [("hunter2", 0), ("hunter3", 1)])
def test_a_password_is_asked_for_twice_and_not_shown(server, ctl, again, status):
    terminal = ctl.terminal("add", "user", "bob", "--tags", "management")
    terminal.answer("Password: ", "hunter2")
    terminal.answer("Again: ", again)
    assert "hunter" not in terminal.finish(status)
    assert log_in(server, "bob", "hunter2").ok == (status == 0)


def test_a_shovel_works_in_its_own_vhost(ctl):
    ctl("add", "vhost", "a/b")
    ctl("-p", "a/b", "declare", "queue", "from")
    ctl("-p", "a/b", "declare", "queue", "to")
    ctl("-p", "a/b", "publish", "", "from", "moved")
    ctl("-p", "a/b", "declare", "shovel", "s", "src-queue=from", "dest-queue=to")
    eventually(lambda: ctl("-p", "a/b", "peek", "to", "--raw"), "moved")


def test_definitions_move_to_another_broker(serve, ctl):
    mirrored = {**POLICY, "name": "old", "definition": {"ha-mode": "all", "max-length": 1}}
    report = ctl("import", "-", stdin=json.dumps({**STAGE, "policies": [mirrored]}).encode())
    assert re.search("^ignored: .*ha-mode", report, re.MULTILINE) and "queues: 1" in report
    backup = ctl.folder / "backup.json"
    ctl("export", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    other = Control(serve().folder)
    other("import", backup)
    assert other("bindings", "--name", "events") == ctl("bindings", "--name", "events")
    assert other("permissions") == ctl("permissions")
    assert "line 2" in other.error(1, "import", "-", stdin=b'{\n"queues": [}')
    saved = backup.read_bytes()
    ctl.error(3, "export", backup, "--vhost", "none")
    assert backup.read_bytes() == saved
    assert ctl("export").encode() == saved and ctl.json("export") == json.loads(saved)
    assert "No space left" in ctl.error(1, "export", "/dev/full")

"""The configuration's key `definitions`, inline and as a file."""

import json

import pytest

from definitions_support import (
    RANGE_FILES,
    binding,
    call,
    exchange,
    export,
    many_bindings,
    names,
    queue,
    refusal,
)
from server import Server

pytestmark = pytest.mark.moonhare_only


INLINE = """\
scripts: [range.lua]
definitions:
  exchanges:
    - {name: ages, vhost: /, type: x-range, arguments: {header: age}}
  queues:
    - name: q
      vhost: /
      arguments: {x-max-length: 3}
  bindings:
    - {source: ages, vhost: /, destination: q, destination_type: queue, routing_key: 0-17}
"""


def test_inline_definitions_come_with_their_script(serve):
    server = serve("", RANGE_FILES)
    server.write("moonhare.yaml", INLINE.replace("0-17", "young"))
    assert "moonhare.yaml:10: binding from 'ages'" in server.reload()
    assert names(server, "queues") == []
    assert "unknown exchange type" in refusal(server, {"exchanges": [exchange("x", "x-range")]})
    server.reconfigure(INLINE)
    server.broker.publish("ages", "", "child", headers={"age": 3})
    server.broker.expect("q", "child")


@pytest.mark.parametrize("count", [1, 4000])
def test_a_file_at_start_and_at_reload(serve, count):
    server = serve("definitions: d/a.json", {"d/a.json": json.dumps(many_bindings(count))})
    before = export(server)
    assert len(before["bindings"]) == count
    assert call(server, "DELETE", "/queues/%2F/q").status_code == 204
    assert "reloaded" in server.reload()
    server.wait_until(lambda: export(server) == before, "the queue and its bindings")
    server.write("d/a.json", json.dumps({"queues": [queue("more")]}))
    assert "reloaded" in server.reload()
    assert names(server, "queues") == ["more", "q"]


def test_check_lists_every_fault_and_a_start_fails(tmp_path):
    faulty = {"queues": [queue("a", durable="maybe")], "bindings": [binding("amq.topic", "b")]}
    server = Server(tmp_path, "definitions: a.json", {"a.json": json.dumps(faulty, indent=1)})
    try:
        checked = server.run("check")
        first, second = checked.stderr.splitlines()
        assert "a.json:3: queue 'a'" in first and "a.json:10: binding" in second
        assert checked.returncode == 1 and not server.data_dir.exists()
        started = server.run("serve")
        assert started.returncode == 1 and "a.json:3: queue 'a'" in started.stderr
        server.write("moonhare.yaml", "definitions: absent.json")
        assert "absent.json: No such file" in server.run("check").stderr
        server.write("moonhare.yaml", INLINE)
        server.write("range.lua", RANGE_FILES["range.lua"])
        assert server.run("check").returncode == 0
    finally:
        server.close()


def test_a_configuration_as_people_save_it(serve):
    server = serve("", RANGE_FILES)
    for text in INLINE.replace("\n", "\r\n"), INLINE.encode("utf-8-sig"), INLINE.encode("utf-16"):
        server.reconfigure(text)
        assert export(server)["bindings"] == [binding("ages", "q", "0-17")]
        assert call(server, "DELETE", "/queues/%2F/q").status_code == 204
    for old, new, complaint in [
        ("  queues:", "  Queues:", ":5: the key 'Queues' must be spelled 'queues'"),
        ("      vhost: /", "      name: b", ":7: duplicate key 'name', also on line 6"),
        ("name: q", "name: 7", ":6: queue in vhost '/': 'name' must be a string"),
    ]:
        server.write("moonhare.yaml", INLINE.replace(old, new))
        assert complaint in server.reload()

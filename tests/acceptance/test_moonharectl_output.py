"""What moonharectl shows of listings and messages, through pipes and on a terminal."""

import json
import re
import unicodedata

import pytest

from broker import eventually
from control import STAGE

pytestmark = pytest.mark.moonhare_only


HOSTILE = "a\x1b[2J\x07\x9b\u202e\r\n\tz\\"
ALL_BYTES = bytes(range(256))


def test_columns_order_and_filter(server, ctl):
    for name, depth in {"Pear": 10, "apple": 2, "pineapple": 9}.items():
        server.broker.fill(server.broker.queue(name, max_length=99), *"x" * depth)
    ctl("add", "vhost", "shop")
    ctl("-p", "shop", "declare", "queue", "plum")
    assert ctl("queues").split("\n")[0].split("\t")[:3] == ["vhost", "name", "messages"]
    assert ctl.rows("queues", "--vhost=shop") == [["plum", "0", "0", "0", "0"]]
    by_depth = ctl.rows("--sort", "messages", "queues", "name", "--reverse")
    assert by_depth == [["Pear"], ["pineapple"], ["apple"], ["plum"]]
    assert ctl.rows("queues", "-c", "messages,policy", "--name", "^P.*[re]$") == [
        ["10", ""],
        ["9", ""],
    ]
    chosen = ctl.json("queues", "arguments.x-max-length", "--name", "^a", "--sort", "messages")
    assert chosen == [{"arguments": {"x-max-length": 99}}]
    assert ctl.json("queues", "--name", "plum")[0]["durable"] is True
    assert "no column 'mesages'" in ctl.error(2, "queues", "mesages")
    assert "no column 'size'" in ctl.error(2, "queues", "--sort", "size")
    assert "vhost 'none'" in ctl.error(3, "queues", "-p", "none")


def test_every_listing_fills_its_usual_columns(server, ctl):
    ctl("import", "-", stdin=json.dumps(STAGE).encode())
    ctl("set", "limit", "max-queues", "50")
    ctl("set", "user-limit", "alice", "max-channels", "5")
    server.broker.consume("orders")
    eventually(lambda: ctl.rows("shovels", "state"), [["running"]])
    for listing in re.findall(r"^  list (\S+)", ctl("--help"), re.MULTILINE):
        columns = ctl(listing).splitlines()[0].split("\t")
        rows = ctl.json(listing)
        may_be_empty = listing in ("global-parameters", "scripts", "delayed")
        for column in () if may_be_empty else set(columns) - {"reason"}:
            assert any(column.split(".")[0] in row for row in rows), (listing, column)


def width(text):
    def of(character):
        if unicodedata.category(character) in ("Mn", "Cf"):
            return 0
        return 2 if unicodedata.east_asian_width(character) in "WF" else 1

    return sum(map(of, text))


def test_a_terminal_gets_aligned_columns_in_any_script(server, ctl):
    names = ["đơn-hàng", unicodedata.normalize("NFD", "Việt"), "سفارش\u200cها", "订单队列名称", "a"]
    for name in names:
        server.broker.queue(name)
    server.broker.fill("a", *"x" * 12)
    lines = ctl.screen("queues", "name", "messages").splitlines()
    assert [line.split()[0] for line in lines] == ["name", *sorted(names)]
    assert {width(line) for line in lines} == {len("123456789012  messages")}


def test_control_characters_never_reach_a_terminal(server, ctl):
    queue = server.broker.queue(HOSTILE.replace("\r\n", ""))
    past_unicode = b"\xf4\x90\x80\x9b"
    server.broker.publish(
        "", queue, HOSTILE.encode() + ALL_BYTES + past_unicode, headers={HOSTILE: HOSTILE}
    )
    server.broker.publish("", queue, HOSTILE, type=HOSTILE)
    screens = [
        ctl.screen("queues"),
        ctl.screen("queues", "--json"),
        ctl.screen("show", "queue", queue),
        ctl.screen("peek", queue),
        ctl.screen("peek", queue, "--raw"),
        ctl.screen("peek", queue, "--json"),
        ctl.screen("export"),
        ctl.screen("purge", queue),
        ctl.screen("purge", queue + "?", status=3),
        ctl.screen("declare", "queue", queue, status=1),
    ]
    for screen in screens:
        assert re.search(r"\\u001b\[2J", screen, re.IGNORECASE), screen
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", screen), screen
    assert json.loads(screens[5])[1]["payload"] == HOSTILE
    assert json.loads(screens[6])["queues"][0]["name"] == queue
    assert ctl.rows("queues", "name") == [[r"a\u001b[2J\u0007\u009b\u202e\tz\\"]]


def test_bodies_arrive_byte_for_byte(server, ctl):
    queue = server.broker.queue()
    server.write("body", ALL_BYTES)
    ctl("publish", "", queue, "xin chào")
    ctl("publish", "", queue, "")
    ctl("publish", "", queue, "--file", "body")
    ctl("publish", "", queue, stdin=b"a\0b\r\n")
    ctl("publish", "", queue, stdin=b"\xff")
    sent = ["xin chào".encode(), b"", ALL_BYTES, b"a\0b\r\n", b"\xff"]
    assert ctl.run("peek", queue, "--raw").stdout == b"".join(sent)
    assert [message.data for message in server.broker.drain(queue)] == sent
    assert "cannot read none: No such file" in ctl.error(1, "publish", "", queue, "-f", "none")


def test_headers_and_properties(server, ctl):
    queue = server.broker.queue()
    headers = ["n=5", 'text="5"', "version=1.10", "a.b=c=d", '{"list": [true]}']
    options = [f"--header={header}" for header in headers]
    ctl("publish", "", queue, "x", *options, "--priority", "3", "--message-id", "12")
    ctl("publish", "", queue, "x", "--transient")
    first, second = (message.properties for message in server.broker.drain(queue))
    assert first.headers == {"n": 5, "text": "5", "version": "1.10", "a.b": "c=d", "list": [True]}
    assert (first.priority, first.message_id, first.delivery_mode) == (3, "12", 2)
    assert second.delivery_mode == 1


def test_headers_that_json_has_no_place_for_lose_no_message(server, ctl):
    queue = server.broker.queue()
    server.broker.publish("", queue, "kept", headers={"a\0b": b"\xff\0", b"\xfe": "\0"})
    assert ctl("get", queue, "--raw") == "kept"


def test_a_message_that_goes_nowhere(ctl):
    assert "not routed" in ctl.error(4, "publish", "amq.topic", "a", "x")
    assert ctl.json("publish", "amq.topic", "a", "x", status=4) == {"routed": False}
    assert "exchange 'none'" in ctl.error(3, "publish", "none", "a", "x")


def test_peek_leaves_messages_and_get_takes_them(server, ctl):
    queue = server.broker.queue()
    server.broker.fill(queue, "one", "two", "x" * 3000)
    assert [row[-1] for row in ctl.rows("peek", queue, "--offset", "1", "-n", "1")] == ["two"]
    assert "body, the first 2000 of 3000 bytes:" in ctl.screen("peek", queue)
    assert ctl("peek", queue, "--truncate", "2", "--raw") == "ontwxx"
    (first,) = ctl.json("get", queue, "--requeue")
    assert (first["payload"], first["redelivered"]) == ("one", False)
    taken = ctl.json("get", queue, "--count", "2")
    assert [(each["payload"], each["redelivered"]) for each in taken] == [
        ("one", True),
        ("two", False),
    ]
    assert "x" * 3000 in ctl.screen("get", queue)
    assert "no message" in ctl.error(4, "get", queue, "--raw")

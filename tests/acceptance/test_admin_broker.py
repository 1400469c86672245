"""The `broker` object: topology, access, and the messages inside queues."""

import re

import pika
import pytest

from admin_support import PAUSE, Admin, command, finish
from broker import eventually, get, pump

pytestmark = pytest.mark.moonhare_only

FILL = command(
    "fill",
    """local queue = vhost:declare_queue "from"; vhost:declare_queue "to"
    for n = 1, options.count do queue:publish(n .. (" "):rep(options.size)) end""",
    "{ count = 0, size = 0 }",
)
LATER = """local later = moonhare.exchange "x-later"
function later:route(message)
  if not message.delayed then return message:delay(message.headers.ms) end
  for _, binding in ipairs(self.bindings) do message:deliver(binding) end
end
"""


def checks(serve, body):
    """Runs Lua that asserts, with `count(iterator)` and `fails(pattern, function, ...)`."""
    helpers = """local function count(...) local n = 0; for _ in ... do n = n + 1 end; return n end
    local function fails(pattern, ...)
      local ok, problem = pcall(...)
      if ok or not problem:find(pattern) then error(tostring(problem), 2) end
    end
    """.replace("\n", " ")
    admin = Admin(serve, helpers, command("check", body), config="limits: {script_time: 10s}\n")
    admin.rows("check")
    return admin


def test_topology(serve):
    checks(
        serve,
        """local name = "a/b %2F?é"
        local queue = vhost:declare_queue(name, { arguments = { ["x-max-length"] = 5 } })
        assert(queue.durable and queue.arguments["x-max-length"] == 5 and queue.policy == nil)
        assert(queue:fields().name == name and queue.unused_ms < 60000)
        assert(queue.head_message_timestamp == nil)
        fails("inequivalent", vhost.declare_queue, vhost, name, { durable = false })
        fails("no setting 'durabel'", vhost.declare_queue, vhost, name, { durabel = false })
        fails("queue.mesages does not exist", function() return queue.mesages end)
        fails("with a colon", queue.purge)
        local inner = vhost:declare_exchange("inner", { type = "headers", durable = false })
        vhost:bind("amq.topic", inner, "a.#")
        vhost:bind(inner, name, "", { kind = "x" })
        vhost:bind(inner, queue, "", { kind = "y~%" })
        fails("no queue 'none'", vhost.bind, vhost, inner, "none")
        assert(count(inner:bindings()) == 2 and count(queue:bindings()) == 3)
        assert(vhost:publish("amq.topic", "a.b", "\\255", { headers = { kind = "y~%" } }))
        assert(vhost:unbind(inner, queue, "", { kind = "y~%" }) and not vhost:unbind(inner, queue))
        assert(not inner:publish("", "", { headers = { kind = "y~%" } }))
        for binding in inner:bindings() do binding:delete() end
        assert(count(vhost:bindings()) == 2 and vhost:exchange("").type == "direct")
        vhost:set_policy("p", { pattern = "^a", definition = { expires = 900000 },
                                apply_to = "queues" })
        assert(queue.policy == "p" and count(vhost:policies()) == 1)
        vhost:delete_policy "p"
        fails("not empty", queue.delete, queue, { if_empty = true })
        assert(queue:purge() == 1 and queue.messages == 0)
        queue:delete { if_empty = true }
        fails("has been deleted", function() return queue.messages end)
        fails("no queue 'a/b", queue.delete, queue)
        assert(not queue:exists() and queue.name == name and count(broker:queues()) == 0)

        local names = {}
        for n = 1, 3000 do names[n] = vhost:declare_queue(("q%04d"):format(n)) end
        table.sort(names, function(a, b) return a.name > b.name end)
        fails("sort", table.sort, names, function(a) return a:purge() end)
        local seen = 0
        for each in vhost:queues() do
          seen = seen + 1
          vhost:queue(("q%04d"):format(2 * seen)):delete()
          assert(each.name == ("q%04d"):format(2 * seen - 1))
        end
        for _ = 1, 200 do for _ in vhost:queues() do break end end
        assert(seen == 1500)""",
    )


def test_access_and_the_api_at_large(serve):
    admin = checks(
        serve,
        """local shop = broker:declare_vhost("shop", { tags = { "a" } })
        broker:set_user("ann", { password = "secret", tags = { "management" } })
        shop:set_permissions("ann", { read = ".*" })
        assert(count(broker:vhosts()) == 2 and count(broker:users()) == 2)
        assert(shop:permissions()().read == ".*" and count(broker:permissions()) == 2)
        assert(broker:api("GET", "/users/ann?columns=tags").tags[1] == "management")
        assert(select(2, broker:api("put", "/api/queues/shop/q", {})) == 201)
        assert(broker:api("GET", "/metrics"):find "rabbitmq_queues 1")
        local definitions = broker:api("GET", "/definitions")
        shop:delete()
        fails("not found", broker.api, broker, "GET", "/vhosts/shop")
        fails("Not Found", function() for _ in shop:queues() do end end)
        broker:api("POST", "/definitions", definitions)
        assert(broker:api("POST", "/reload").status == "ok" and shop:has_queue "q")""",
    )
    assert admin.http("GET", "/api/whoami", auth=("ann", "secret")).ok


def test_connections_can_be_closed(serve):
    body = """for consumer in vhost:consumers() do out:row { tag = consumer.consumer_tag } end
    for connection in broker:connections() do connection:close "maintenance" end"""
    admin = Admin(serve, command("close", body))
    consumer = admin.broker.consume(admin.broker.queue())
    assert admin.rows("close") == [{"tag": consumer.tag}]
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="maintenance"):
        pump(consumer.channel.connection, lambda: False)


def test_browsing_changes_nothing(serve):
    body = """local last
    for m in vhost:queue("q"):browse() do
      local names = {}
      for name in pairs(m.headers) do names[#names + 1] = name end
      assert(next(m.headers) == names[1])
      out:row { body = m.body, key = m.routing_key, id = m.message_id, headers = m.headers,
                again = m.redelivered }
      m.headers.n, last = 0, m
    end
    return last.body"""
    admin = Admin(serve, command("show", body))
    broker = admin.broker
    broker.fill(broker.queue("q"), "held", "back", "new", message_id="7", headers={"n": 1})
    channel = broker.channel()
    get(channel, "q")
    channel.basic_reject(get(channel, "q").tag)
    eventually(lambda: broker.depth("q"), 2)
    document = admin.http("POST", "/api/commands/show").json()
    common = {"key": "q", "id": "7", "headers": {"n": 1}}
    assert document["output"] == [
        {"body": "back", "again": True, **common},
        {"body": "new", "again": False, **common},
    ]
    assert "admin.lua:10: a message cannot be used after" in document["reason"]
    assert [(m.body, m.headers) for m in broker.drain("q")] == [
        (body, {"n": 1}) for body in ("back", "new")
    ]


def test_a_message_leaves_only_if_a_queue_has_taken_it(serve):
    admin = checks(
        serve,
        """local from, to = vhost:declare_queue "from", vhost:declare_queue "to"
        local full = vhost:declare_queue("full",
          { arguments = { ["x-max-length"] = 0, ["x-overflow"] = "reject-publish" } })
        vhost:bind("amq.direct", to, "good")
        for n = 1, 5 do from:publish(tostring(n), { headers = { a = 1, b = 2 } }) end
        for m in from:browse() do
          assert(select(2, m:republish "amq.direct") == "unroutable")
          fails("is full", m.move, m, full)
          fails("refused", m.republish, m, "", "full")
          fails("no queue 'none'", m.move, m, "none")
          if m.body == "1" then assert(m:move "to" and select(2, m:move "to") == "gone") end
          if m.body == "2" then assert(m:delete() and not m:delete()) end
          if m.body == "3" then
            m.headers.a, m.headers.c, m.priority = nil, { true }, 4
            assert(m:republish("amq.direct", "good"))
          end
          if m.body == "4" then m.body = "four"; assert(m:copy(to)) end
          if m.body == "5" then assert(m:move(from)) end
        end""",
    )
    assert admin.broker.contents("from") == ["4", "5"]
    assert [(m.body, m.route, m.headers) for m in admin.broker.drain("to")] == [
        ("1", ("", "from"), {"a": 1, "b": 2}),
        ("3", ("amq.direct", "good"), {"b": 2, "c": [True]}),
        ("four", ("", "from"), {"a": 1, "b": 2}),
    ]


@pytest.mark.parametrize("rival", ["consumer", "deletion"])
def test_what_has_gone_meanwhile_is_not_moved(serve, rival):
    body = f'for m in vhost:queue("from"):browse() do {PAUSE} out:print("%s %s", m:move "to") end'
    admin = Admin(serve, FILL, command("move", body))
    admin.rows("fill", "--count", 1)
    process = admin.launch("move")
    if rival == "consumer":
        assert get(admin.broker.channel(), "from")
    else:
        admin.broker.ch.queue_delete("from")
    admin.broker.queue("go")
    printed = finish(process, status=int(rival == "deletion"))
    assert printed.startswith("false gone\n") and admin.depth("to") == 0
    assert ("has been deleted" in printed) == (rival == "deletion")


def test_hooks_judge_what_a_script_sends(serve):
    policy = """moonhare.policy("p"):on("basic.publish", { exchange = "^amq" }, function(m, client)
      if m.routing_key == "bad" then moonhare.refuse("not from %s", client.user) end
      m:drop()
    end)
    local store = moonhare.store "s"
    """
    body = """local queue = vhost:declare_queue "q"
    queue:publish "a"
    for m in queue:browse() do
      store:set("k", 1)
      local _, refusal = pcall(m.republish, m, "amq.direct", "bad")
      local _, excuse = m:republish "amq.direct"
      out:row { refusal = refusal, excuse = excuse, left = queue.messages, kept = store:get "k" }
    end"""
    assert Admin(serve, policy, command("send", body)).rows("send") == [
        {"refusal": "not from (operator)", "excuse": "dropped", "left": 1, "kept": 1}
    ]


def test_a_move_waits_under_an_alarm(serve):
    body = 'for m in vhost:queue("from"):browse() do out:print "on"; assert(m:move "to") end'
    admin = Admin(serve, FILL, command("move", body))
    admin.rows("fill", "--count", 1)
    config = admin.server.config_file.read_text()
    admin.server.reconfigure(config + "limits: {disk_free: 1000TB}\n")
    process = admin.launch("move")
    assert admin.depth("to") == 0
    admin.server.reconfigure(config)
    finish(process)
    assert (admin.depth("from"), admin.depth("to")) == (0, 1)


def test_a_kill_in_the_middle_of_a_move_loses_and_doubles_nothing(serve):
    move = """for m in vhost:queue("from"):browse() do
      assert(m:move "to")
      if tonumber(m.body) % 200 == 0 then out:print "on"; broker:sleep(1) end
      while tonumber(m.body) == options.last do broker:sleep(5) end
    end"""
    census = """local expected = 1
    for _, name in ipairs { "to", "from" } do
      for m in vhost:queue(name):browse() do
        assert(tonumber(m.body) == expected, m.body)
        expected = expected + 1
      end
    end
    out:row { count = expected - 1 }"""
    parts = FILL, command("move", move, "{ last = 0 }"), command("census", census)
    admin = Admin(serve, *parts, config="limits: {memory: 16MiB}\n")
    admin.rows("fill", "--count", 30000, "--size", 1000)
    for round_number in range(1, 4):
        process = admin.launch("move", "--last", round_number * 8000)
        for _ in range(20):
            assert process.stdout.readline() == "on\n"
        admin.server.restart("kill")
        finish(process, status=1)
        assert admin.rows("census") == [{"count": 30000}]
    admin.rows("move")
    assert admin.rows("census") == [{"count": 30000}] and admin.depth("from") == 0


def test_messages_that_wait_for_a_retry(serve):
    policy = 'moonhare.policy("p"):on("basic.reject", function(m) m:retry(600000) end)\n'
    body = """for m in vhost:queue("q"):delayed() do
      out:row { attempts = m.attempts, moved = m.body == "a" and m:move "q" }
    end"""
    admin = Admin(serve, policy, command("hurry", body))
    broker = admin.broker
    broker.fill(broker.queue("q", durable=True), "a", "b", delivery_mode=2)
    for _ in range(2):
        broker.ch.basic_reject(get(broker.ch, "q").tag)
    eventually(lambda: admin.get("/queues/%2F/q")["messages_delayed"], 2)
    assert admin.rows("hurry") == [{"attempts": 1, "moved": moved} for moved in (True, False)]
    assert [m["payload"] for m in admin.get("/queues/%2F/q/delayed")] == ["b"]
    assert admin.http("DELETE", "/api/queues/%2F/q/delayed").json() == {"cancelled": 1}
    admin.server.restart("kill")
    assert admin.bodies("q") == ["a"] and admin.get("/queues/%2F/q/delayed") == []


def test_delayed_messages_are_counted_shown_and_cancelled(serve):
    body = """for m in vhost:exchange("x"):delayed() do
      assert(m.delayed and m.due_at > moonhare.now() + 60000)
      if m.message_id == "0" then assert(m:cancel()) end
      if m.message_id == "1" then assert(m:move "q") end
    end
    out:row { left = vhost:exchange("x").messages_delayed }"""
    admin = Admin(serve, LATER, command("some", body))
    broker = admin.broker
    broker.exchange("x-later", "x")
    broker.queue("q")
    for n in range(6):
        broker.publish("x", f"k{n // 2}", str(n), message_id=str(n), headers={"ms": 600000})
    eventually(lambda: admin.get("/exchanges/%2F/x")["messages_delayed"], 6)
    assert "moonhare_messages_delayed 6\n" in admin.http("GET", "/metrics").text
    assert admin.ctl("delayed").stdout.endswith("/\texchange\tx\t6\n")
    assert admin.rows("some") == [{"left": 4}] and broker.contents("q") == ["1"]
    shown = admin.ctl("delayed", "exchange", "x", "--offset", 1, "-n", 2).stdout
    assert re.fullmatch(r"due_at.*\n\d{13}\tk1\t.*\t3\n\d{13}\tk2\t.*\t4\n", shown)

    admin.ctl("add", "user", "ann", "secret", "--tags", "management")
    for read, statuses in (("", (401, 401)), (".*", (200, 401))):
        admin.ctl("set", "permissions", "ann", "", ".*", read)
        for method, status in zip(("GET", "DELETE"), statuses, strict=True):
            answer = admin.http(method, "/api/exchanges/%2F/x/delayed", auth=("ann", "secret"))
            assert answer.status_code == status

    for mistyped in "id=2", "cl%E9=2":
        assert admin.http("DELETE", f"/api/exchanges/%2F/x/delayed?{mistyped}").status_code == 400
    cancel = "cancel", "delayed", "exchange", "x"
    admin.ctl(*cancel, status=2)
    assert admin.ctl(*cancel, "--message-id", 2).stdout == "cancelled: 1\n"
    assert admin.ctl(*cancel, "--routing-key", "k2").stdout == "cancelled: 2\n"
    assert admin.ctl(*cancel, "--all").stdout == "cancelled: 1\n"
    assert admin.get("/exchanges/%2F/x/delayed") == admin.get("/queues/%2F/q/delayed") == []
    admin.ctl("delayed", "queue", "x", status=3)


def test_a_topic_permission_keeps_its_user_from_the_delayed_messages(serve):
    hook = 'moonhare.policy("p"):on("basic.publish", function(m) m:delay(600000) end)'
    admin = Admin(serve, hook)
    admin.broker.publish("amq.topic", "secret", "later")
    admin.ctl("add", "user", "ann", "secret", "--tags", "management")
    admin.ctl("set", "permissions", "ann", ".*", ".*", ".*")
    where, ann = "/api/exchanges/%2F/amq.topic/delayed", ("ann", "secret")
    assert "later" in admin.http("GET", where, auth=ann).text
    rule = {"exchange": "amq.topic", "write": "^public", "read": "^public"}
    admin.http("PUT", "/api/topic-permissions/%2F/ann", rule).raise_for_status()
    for method in ("GET", "DELETE"):
        answer = admin.http(method, where, auth=ann)
        assert answer.status_code == 401 and "topic permission" in answer.text
    assert "later" in admin.http("GET", where).text

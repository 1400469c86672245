"""What calls scripts many times in a row must still give way, or give up."""

import signal
import time

import pytest
from pika.spec import Queue

from admin_support import Admin
from broker import eventually, get
from lua_scripts import CONFIG, PATIENT, policy, publish_refusal, refusal, reload_edited, script
from wire import method_frame

# About as much CPU time as it says, on any machine: the count is measured while the file loads.
BUSY = """local function spin(count) for _ = 1, count do end end
    local count = 0
    for _ = 1, 20 do
      local began, turns = moonhare.now(), 0
      while moonhare.now() < began + 2 do spin(1000); turns = turns + 1000 end
      count = math.max(count, turns // 2)
    end
    local function busy(ms) spin(count * ms) end
"""


def bind_many(broker, queue, exchange, keys):
    wire = broker.wire()
    wire.write(
        *(method_frame(1, Queue.Bind(0, queue, exchange, str(k), nowait=True)) for k in keys)
    )
    wire.round_trip(1)


def test_a_commit_gives_up_on_slow_publish_hooks(serve):
    text = BUSY + 'p:on("basic.publish", function() busy(100) end)'
    broker = serve(PATIENT, policy(text)).broker
    queue = broker.queue()

    def commit(channel):
        channel.tx_select()
        for _ in range(200):
            channel.basic_publish("", queue, "")
        channel.tx_commit()

    assert "would hold up the broker" in refusal(broker, commit)
    assert broker.depth(queue) == 0


def test_a_commit_requeues_what_slow_reject_hooks_do_not_reach(serve):
    text = BUSY + 'p:on("basic.reject", function() busy(100) end)'
    broker = serve(PATIENT, policy(text)).broker
    queue, channel = broker.queue(), broker.tx_channel()
    broker.fill(queue, *"m" * 200)
    while get(channel, queue):
        pass
    channel.basic_nack(0, multiple=True, requeue=False)
    channel.tx_commit()
    assert 0 < broker.depth(queue) < 200


def test_a_chain_of_slow_exchanges_is_given_up(serve):
    broker = serve(PATIENT, script(BUSY + "function t:route() busy(100) end")).broker
    first = broker.exchange("fanout")
    for _ in range(200):
        broker.ch.exchange_bind(broker.exchange("x-test"), first)
    assert "would hold up the broker" in publish_refusal(broker, first)


def test_an_endless_unbind_is_not_waited_for_again_and_again(serve):
    text = "function t:route() end function t:unbind() repeat until nil end"
    broker = serve(CONFIG, script(text)).broker
    queue = broker.queue()
    bind_many(broker, queue, broker.exchange("x-test"), range(2000))  # 100 s of whole budgets
    broker.ch.queue_delete(queue)
    broker.expect_service()


SLOW_UNBIND = f"""{BUSY} local store = moonhare.store "s"
    function t:unbind(binding)
      if not store:get "hurry" then busy(20) end
      store:increment "unbound"
    end
    function t:route(message)
      if message.body == "hurry" then return store:set("hurry", true) end
      moonhare.refuse("%d", store:get "unbound")
    end"""


def begin_unbinding(serve):
    """Has "x" and "y" lose 5,000 bindings each, which is 200 s of work, and "y" go."""
    server = serve(PATIENT, script(SLOW_UNBIND))
    broker = server.broker
    queue = broker.queue()
    for name in "xy":
        bind_many(broker, queue, broker.exchange("x-test", name), range(5000))
    broker.ch.queue_delete(queue)
    broker.ch.exchange_delete("y")
    assert "has yet to unbind" in publish_refusal(broker, "x")
    return server, broker


def test_slow_unbinding_gives_way_and_is_finished_later(serve):
    _, broker = begin_unbinding(serve)
    queue = broker.queue()
    assert "has yet to unbind" in refusal(broker, lambda channel: channel.queue_bind(queue, "x"))
    broker.publish(broker.exchange("x-test"), "", "hurry")
    eventually(lambda: publish_refusal(broker, "x"), "10000")
    broker.ch.queue_bind(queue, "x")


def test_a_reload_ends_slow_unbinding(serve):
    server, broker = begin_unbinding(serve)
    reload_edited(server)
    assert 0 < int(publish_refusal(broker, "x")) < 5000


def test_timers_that_overrun_leave_most_of_the_time_to_others(serve):
    endless = "for _ = 1, 5 do moonhare.every(1, function() repeat until nil end) end"
    admin = Admin(serve, endless)
    eventually(lambda: admin.script()["failures"] >= 2, True)
    began, used = time.monotonic(), admin.server.cpu_seconds_during(1)
    assert used < 0.3 * (time.monotonic() - began)


def replayed(version, bad=None):
    """Version 2 is slow to bind until "hurry" is published. Other bodies are the keys expected."""
    return script(f"""{BUSY} local store = moonhare.store "s"
        function t:declare() self.by_key = {{}} end
        function t:bind(binding)
          if {version} == 2 and not store:get "hurry" then print "replaying"; busy(8) end
          assert(not self.by_key[binding.key] and binding.key ~= "{bad}", "bad binding")
          self.by_key[binding.key] = binding
        end
        function t:unbind(binding) self.by_key[binding.key] = nil; store:increment "unbound" end
        function t:route(message)
          if message.body == "hurry" then return store:set("hurry", true) end
          local keys, count = {{}}, 0
          for _ in pairs(self.by_key) do count = count + 1 end
          for i, binding in ipairs(self.bindings) do keys[i] = self.by_key[binding.key].key end
          assert(count == #keys)
          assert(table.concat(keys, " ") == message.body, "other keys")
          moonhare.refuse("%d %d", {version}, store:get "unbound" or 0)
        end""")


def begin_replay(serve, bad=None):
    server = serve(PATIENT, replayed(1))
    broker = server.broker
    broker.queue("q")
    for name in "xy":
        bind_many(broker, "q", broker.exchange("x-test", name), range(150))
    server.write("a.lua", replayed(2, bad)["a.lua"])
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("replaying")
    return server, broker


@pytest.mark.parametrize("bad", [None, "new"])
def test_a_long_replay_gives_way_and_follows_what_changes(serve, bad):
    server, broker = begin_replay(serve, bad)
    for name in "xy":
        for key in (0, 149, 3):
            broker.ch.queue_unbind("q", name, str(key))
    broker.ch.queue_bind("q", "x", "new")
    broker.ch.queue_bind("q", broker.exchange("x-test", "z"), "z")
    keys = " ".join([*(str(key) for key in range(1, 149) if key != 3), "new"])
    assert publish_refusal(broker, "x", body=keys) == "1 6"
    broker.publish("x", "", "hurry")
    server.wait_for_log("reload failed.*bad binding" if bad else "reloaded")
    for name, expected in (("x", keys), ("z", "z")):
        assert publish_refusal(broker, name, body=expected) == ("1 6" if bad else "2 6")


def test_exchanges_can_go_during_a_replay(serve):
    server, broker = begin_replay(serve)
    for name in "xy":
        broker.ch.exchange_delete(name)
    server.wait_for_log("reloaded")
    assert publish_refusal(broker, broker.exchange("x-test")) == "2 300"


def test_a_stop_during_a_replay_leaves_nothing(serve):
    server, _ = begin_replay(serve)
    server.stop()
    assert "reloaded" not in server.log

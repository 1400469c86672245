"""Stores, kept messages, and exchange types that delay or build on another."""

import pytest
from pika import BasicProperties
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

from broker import eventually, get
from lua_scripts import (
    CONFIG,
    DELIVER_TO_ALL,
    PATIENT,
    check,
    publish_refusal,
    refusal,
    reload_edited,
    routing,
    script,
)
from wire import publish_frames

ONCE = """function t:declare()
      self:build_on "direct"
      self.store:configure { durable = not self.arguments.forgets }
    end
    function t:route(message)
      if not self.store:add(message.body) then return message:drop() end
      if message.type then error "broken" end
      message:pass()
    end"""


def once(serve, **options):
    server = serve(CONFIG, script(ONCE))
    server.broker.exchange("x-test", "x", durable=True, arguments=options.pop("arguments", None))
    server.broker.bound_queue("x", "k", name="q", durable=True, **options)
    return server


def test_a_write_counts_only_if_a_queue_keeps_the_message(serve):
    broker = once(serve, max_length=1, overflow="reject-publish").broker
    with pytest.raises(NackError):
        broker.publish("x", "k", "a", type="fails")
    with pytest.raises(UnroutableError):
        broker.publish("x", "nowhere", "a", mandatory=True)
    channel = broker.tx_channel()
    channel.basic_publish("x", "k", "a")
    channel.tx_rollback()
    broker.fill("q", "full")
    with pytest.raises(NackError):
        broker.publish("x", "k", "a")
    assert broker.contents("q") == ["full"]
    for expected in (["a"], []):
        broker.publish("x", "k", "a", mandatory=True)
        assert broker.contents("q") == expected
    for _ in range(2):
        channel.basic_publish("x", "k", "b")
    channel.tx_commit()
    assert broker.contents("q") == ["b"]


@pytest.mark.parametrize("forgets", [False, True])
def test_a_store_lives_as_long_as_its_exchange(serve, forgets):
    server = once(serve, arguments={"forgets": forgets})
    server.broker.publish("x", "k", "a", delivery_mode=2)
    reload_edited(server)
    server.broker.publish("x", "k", "a", delivery_mode=2)
    broker = server.restart("kill")
    broker.publish("x", "k", "a")
    assert broker.contents("q") == ["a"] * (1 + forgets)
    broker.ch.exchange_delete("x")
    broker.ch.queue_bind("q", broker.exchange("x-test", "x"), "k")
    broker.publish("x", "k", "a")
    assert broker.contents("q") == ["a"]


def test_loading_and_replay_leave_nothing_behind(serve):
    text = """local store, calls = moonhare.store("s", { durable = true }), moonhare.counter "calls"
        local function count() calls:increment(); store:increment "n" end
        count()
        t.declare, t.bind = count, count
        function t:route() moonhare.refuse("%d %d", store:get "n", calls:value()) end"""
    server = serve(CONFIG, script(text))
    server.broker.bound_queue(server.broker.exchange("x-test", "x", durable=True), durable=True)
    reload_edited(server)
    assert publish_refusal(server.broker, "x") == "2 2"
    assert publish_refusal(server.restart("kill"), "x") == "2 0"


def test_the_methods_of_a_store(tmp_path):
    text = r"""local moonhare = require "moonhare"
        local store, encode = moonhare.store("s", { max_entries = 6 }), moonhare.json.encode
        assert(store == moonhare.store "s" and store:get "a" == nil and #store == 0)
        local keys = { "gone", 1, "1", 1.5, "", "\xFF", "\xFFl12345678" }
        for i, key in ipairs(keys) do assert(store:add(key, i) and not store:add(key, 0)) end
        assert(store:count() == 6 and not store:get "gone" and store:get(1.0) == 2)
        local last = 1
        for key, value in pairs(store) do
          last = last + 1
          assert(key == keys[last] and value == last)
          if last % 2 == 0 then assert(store:delete(key)) else store:set(key, 0) end
        end
        assert(last == 7 and #store == 3 and not store:delete(1))
        for _, value in ipairs { false, "\0", -1.5, math.mininteger, {}, { 1, { a = {} } } } do
          store:set("v", value)
          assert(encode(store:get "v") == encode(value))
        end
        assert(not pcall(store.increment, store, "v"))
        store:set("v", nil)
        assert(store:increment "v" == 1 and store:increment("v", { by = -3, ttl = 9 }) == -2)
        assert(not pcall(store.get, store, {}) and not pcall(store.set, store, 1, print))
        assert(not pcall(store.set, store, 1, 1, { ttl = -1 }))
        assert(not pcall(function() for i = 1, 1000 do moonhare.store("s" .. i) end end))"""
    status, output = check(tmp_path, {"a.lua": text})
    assert status == 0, output


def test_increment_sets_the_time_to_live_only_once(serve):
    text = "if self.store:increment('n', { ttl = 100 }) > 1 then return message:drop() end"
    broker = serve(CONFIG, routing(text)).broker
    queue = broker.bound_queue(broker.exchange("x-test", "x"))
    eventually(lambda: broker.publish("x", "", "") or broker.depth(queue) >= 2, True)


def test_all_stores_of_a_script_share_one_cap(serve):
    text = """local stores = {}
        function t:route(message)
          local total = 0
          stores[self.name] = self.store
          self.store:set(message.routing_key, message)
          for _, store in pairs(stores) do total = total + #store end
          assert(total <= 10 and self.store:get(message.routing_key).size == message.size)
          message:drop()
        end"""
    broker = serve(CONFIG + "limits: {script_memory: 1MiB}", script(text)).broker
    for _ in range(12):
        exchange = broker.exchange("x-test")
        for key in "abcd":
            broker.publish(exchange, key, "x" * 100_000)
    broker.ch.exchange_delete(exchange)
    assert "has gone with its exchange" in publish_refusal(broker, broker.exchange("x-test"))


def test_kept_messages_go_to_new_bindings_once(serve):
    text = """function t:bind(binding)
          for _, kept in self.store:entries() do binding:send(kept) end
          if self.last then binding:send(self.last) end
          if binding.key == "bad" then
            moonhare.refuse("%s %s %s", self.last.routing_key, self.last.headers.n, self.last.body)
          end
        end
        function t:route(message)
          self.last = message:keep()
          self.store:set(message.routing_key, self.last)
        end"""
    server = serve(CONFIG, script(text))
    broker = server.broker
    broker.exchange("x-test", "x", durable=True)
    for key, body in ("a1", "b2", "a3"):
        broker.publish("x", key, body, headers={"n": 7}, delivery_mode=2)
    queue = broker.queue(durable=True)
    assert refusal(broker, lambda channel: channel.queue_bind(queue, "x", "bad")) == "a 7 3"
    broker.ch.queue_bind(queue, "x", "")
    assert broker.contents(queue) == ["2", "3", "3"]
    reload_edited(server)
    assert broker.contents(queue) == []
    broker = server.restart()
    assert broker.contents(queue) == []
    assert broker.contents(broker.bound_queue("x")) == ["2", "3"]


def test_kept_messages_count_against_the_memory_of_their_script(serve):
    text = "local all = {}; for i = 1, 100 do all[i] = message:keep() end"
    broker = serve(PATIENT.replace("}", ", script_memory: 4MiB}"), routing(text)).broker
    exchange = broker.exchange("x-test")
    assert "not enough memory" in publish_refusal(broker, exchange, "", "x" * 100_000)
    broker.publish(exchange, "", "small")


def test_a_type_delays_and_then_routes_as_its_base(serve):
    text = """function t:declare() self:build_on(self.arguments.base) end
        function t:route(message)
          if message.delayed then return message:pass() end
          message:delay(message.headers.ms, { ms = -message.headers.ms, old = moonhare.json.null })
        end"""
    broker = serve(CONFIG, script(text)).broker
    for base in ("unknown", "x-test"):
        with_base = {"exchange": "x", "exchange_type": "x-test", "arguments": {"base": base}}
        assert "cannot build on" in refusal(
            broker, lambda ch, a=with_base: ch.exchange_declare(**a)
        )
    broker.exchange("x-test", "x", arguments={"base": "topic"})
    queue = broker.bound_queue("x", "a.*")
    frames, wire = [], broker.wire()
    for key, delay in (("a.late", 300), ("b.other", 1), ("a.soon", 1)):
        properties = BasicProperties(headers={"ms": delay, "old": 1})
        frames += publish_frames(1, "x", key, key.encode(), properties, mandatory=True)
    wire.write(*frames)  # at once, so that no pause between them decides their order
    arrived = broker.expect(queue, "a.soon", "a.late")
    wire.expect_silence(1)
    assert [message.headers for message in arrived] == [{"ms": -1}, {"ms": -300}]


def test_dead_letters_and_delayed_messages_wait_for_a_broken_script(serve):
    text = """function t:route(message)
          if message.body == "delayed" and not message.delayed then return message:delay(1) end
          %s
        end"""
    server = serve(CONFIG, script(text % "error(message.body .. ' is stuck')"))
    broker = server.broker
    target = broker.bound_queue(broker.exchange("x-test", "x"))
    queue = broker.queue(dead_letter_exchange="x")
    broker.fill(queue, "dead")
    broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
    broker.publish("x", "", "delayed")
    for body in ("dead", "delayed"):
        server.wait_for_log(f"a.lua:3: {body} is stuck")
    server.write("a.lua", script(text % DELIVER_TO_ALL)["a.lua"])
    assert "reloaded" in server.reload()
    eventually(lambda: broker.depth(target), 2)
    assert sorted(broker.contents(target)) == ["dead", "delayed"]


def test_a_returned_message_of_a_transaction_does_not_count(serve):
    broker = once(serve).broker
    channel = broker.tx_channel()
    channel.basic_publish("x", "k", "a")
    channel.basic_publish("x", "nowhere", "b", mandatory=True)
    channel.basic_publish("x", "k", "c")
    channel.tx_commit()
    for body in "abc":
        broker.publish("x", "k", body)
    assert broker.contents("q") == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("refused", "committed"), [(("x", "full"), ["a", "plain"]), (("", "full"), ["a", "c", "plain"])]
)
def test_a_partial_commit_keeps_the_writes_of_what_it_queued(serve, refused, committed):
    broker = once(serve).broker
    broker.bound_queue("x", "full", name="full", max_length=0, overflow="reject-publish")
    channel = broker.tx_channel()
    channel.basic_publish("x", "k", "a")
    channel.basic_publish(*refused, "b")
    channel.basic_publish("x", "k", "c")
    channel.basic_publish("", "q", "plain")
    with pytest.raises(ChannelClosedByBroker, match="partial tx completion"):
        channel.tx_commit()
    assert broker.contents("q") == committed
    for body in "abc":
        broker.publish("x", "k", body)
    assert broker.contents("q") == [body for body in "abc" if body not in committed]


def test_the_short_forms_of_amounts_and_times(serve):
    text = """local s = self.store
        if message.body == "write" then
          s:set("a", 1, 1); s:add("b", 1, 1); s:add("c", { ttl = 1 }); assert(s:get "c" == true)
          assert(s:increment("d", 2, 1) == 2 and s:increment("e", 3, { ttl = 1 }) == 3)
          s:add("f", { ttl = 1, more = 2 }); s:add("g", { ttl = 1 }, nil); s:increment("h", -4)
          return
        end
        local keys = {}
        for key in pairs(s) do keys[#keys + 1] = key end
        moonhare.refuse(table.concat(keys), s:get "h", s:get("g").ttl)"""
    broker = serve(CONFIG, routing(text)).broker
    broker.publish(broker.exchange("x-test", "x"), "", "write")
    eventually(lambda: publish_refusal(broker, "x"), "fgh -4 1")


def test_a_stored_table_holds_kept_messages(serve):
    text = """function t:route(message)
          local history = self.store:get "history" or {}
          history[#history + 1] = { kept = message:keep(), tag = message.headers.tag }
          self.store:set("history", history)
        end
        function t:bind(binding)
          for _, each in ipairs(self.store:get "history") do
            assert(each.tag == each.kept.headers.tag)
            binding:send(each.kept)
          end
        end"""
    server = serve(CONFIG, script(text))
    server.broker.exchange("x-test", "x", durable=True)
    tags = [1, b"\xffkept message\x01 but a client's"]
    for body, tag in zip("ab", tags, strict=True):
        with pytest.raises(UnroutableError):
            server.broker.publish("x", "k", body, True, delivery_mode=2, headers={"tag": tag})
    broker = server.restart("kill")
    messages = broker.expect(broker.bound_queue("x"), "a", "b")
    assert [(m.route, m.headers["tag"]) for m in messages] == [(("x", "k"), tag) for tag in tags]

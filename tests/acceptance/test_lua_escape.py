"""A `route` that cannot keep its message gets a faster one. No way of keeping it may be missed."""

import pytest

from lua_scripts import CONFIG, publish_refusal, script

CATCHER = """
    local old, box = nil, {}
    local function catch(a, b) old = getmetatable(a) == getmetatable(box.trap) and b or a end
    local traps = {}
    for name in ("add sub band shl concat lt le eq index newindex call"):gmatch "%a+" do
      traps["__" .. name] = catch
    end
    local trap = setmetatable({}, traps)
    box.trap = trap
"""
WAYS = [
    "old = message",
    "local copy = message; old = copy",
    "box.field = message; old = box.field",
    "local t = {}; t[1] = message; old = t[1]",
    "local t, k = {}, 'k'; t[k] = message; old = t.k",
    "local t = {}; t[message] = true; old = next(t)",
    "old = ({ message })[1]",
    "old = message or false",
    "old = self and message",
    "old = (function() return message end)()",
    "old = select(1, message)",
    "pcall(catch, message)",
    "local _ = trap + message",
    "local _ = message - trap",
    "local _ = trap & message",
    "local _ = message << trap",
    "local _ = trap .. message",
    "local _ = trap < message",
    "local _ = message <= trap",
    "local _ = trap[message]",
    "trap[message] = 1",
    "trap(message)",
    "for _, item in function(state) old = state end, message do end",
]


@pytest.mark.parametrize(
    "parameters, way", [("message", way) for way in WAYS] + [("...", "old = ...")]
)
def test_a_kept_message_is_refused_however_it_was_kept(serve, parameters, way):
    text = f"""{CATCHER}
        local calls = 0
        function t:route({parameters})
          calls = calls + 1
          if calls == 4 then local _ = old.routing_key end
          {"local _ = message.routing_key" if parameters == "message" else ""}
          {way}
        end"""
    broker = serve(CONFIG, script(text)).broker
    exchange = broker.exchange("x-test")
    broker.publish_keys(exchange, ["same"] * 3)
    assert "cannot be used after its call has returned" in publish_refusal(broker, exchange, "same")


def test_a_reused_message_shows_only_its_own_contents(serve):
    text = """
        local by_key = {}
        function t:bind(binding) by_key[binding.key] = binding end
        function t:route(message)
          local right = message.routing_key == message.body and message.headers.key == message.body
          message:deliver(by_key[right and "right" or "wrong"])
        end"""
    broker = serve(CONFIG, script(text)).broker
    exchange = broker.exchange("x-test")
    right, wrong = broker.bound_queue(exchange, "right"), broker.bound_queue(exchange, "wrong")
    keys = ["", "k" * 255, *map(str, range(3000))] * 2
    for key in keys:
        broker.publish(exchange, key, key, headers={"key": key})
    assert (broker.depth(right), broker.depth(wrong)) == (len(keys), 0)


@pytest.mark.parametrize("change", ["message.routing_key = 'x'", "message.deliver = nil"])
def test_a_message_cannot_be_changed_for_the_next_call(serve, change):
    text = f"function t:route(message) if message.routing_key == 'k' then {change} end end"
    broker = serve(CONFIG, script(text)).broker
    exchange = broker.exchange("x-test")
    for _ in range(2):
        assert "cannot change a message" in publish_refusal(broker, exchange, "k")

"""The sandbox: whatever a script does costs one call, and its guarded functions are still Lua's."""

import contextlib
import random
import re
import subprocess
import time

import pytest
from pika.exceptions import NackError
from pika.spec import Basic, Confirm

from lua_scripts import CONFIG, PATIENT, check, publish_refusal, refusal, routing, script
from wire import publish_frames

TOOLS = (
    "local function spin() while true do end end; "
    "local huge = setmetatable({}, { __len = function() return 1 << 60 end }); "
    "local slow = setmetatable({}, { __index = rawlen }); "
    "for _ = 1, 1900 do slow = setmetatable({}, { __index = slow }) end; "
)
ENDLESS = [
    "spin()",
    "::again:: goto again",
    "local function f() return f() end f()",
    "while true do pcall(spin) end",
    "while true do xpcall(spin, spin) end",
    "xpcall(error, spin)",
    "local _ <close> = setmetatable({}, { __close = spin }); spin()",
    "local _ <close> = setmetatable({}, { __close = spin }); error 'first'",
    "message.routing_key:find '.-.-.-.-.-.-b'",
    "message.routing_key:match '.*.*.*.*.*.*b'",
    "for _ in message.routing_key:gmatch '(.-)(.-)(.-)(.-)(.-)b' do end",
    "message.routing_key:gsub(('a?'):rep(60) .. 'b', '')",
    "('('):rep(1 << 20):find '%b()'",
    "('a'):rep(1 << 20):find('[' .. ('b'):rep(1 << 20) .. 'a]*')",
    "('a'):rep(1 << 20):gsub('', ('%0'):rep(1 << 20))",
    "moonhare.regex('^(a|aa)+\\\\d'):test(message.routing_key)",
    "moonhare.regex('a*[bc]'):test(('a'):rep(1 << 20))",
    "local class = {}; setmetatable(class, class).__call = class; class()",
    "local class = {}; setmetatable(class, class).__call = class; pcall(class); print 'on'",
    "table.move({}, 1, 1 << 60, 2)",
    "table.insert(huge, 1, 0)",
    "table.remove(huge, 1)",
    "table.concat(slow, '', 1, 1 << 60)",
    "table.unpack(slow, 1, 900000)",
    "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __index = rawlen,"
    " __newindex = rawequal }))",
    "local list, text = {}, ('\\0'):rep(1 << 20); for i = 1, 1e4 do list[i] = text end"
    " table.sort(list)",
]


def fails_and_recovers(server):
    """Returns the text with which a publish fails, having seen that the next one works."""
    broker = server.broker
    exchange = broker.exchange("x-test")
    queue = broker.bound_queue(exchange)
    text = publish_refusal(broker, exchange, "a" * 255)
    broker.publish_keys(exchange, ["fine"])
    assert broker.contents(queue) == ["fine"]
    return text


@pytest.mark.parametrize("endless", ENDLESS)
def test_the_time_budget_ends(serve, endless):
    text = fails_and_recovers(serve(CONFIG, routing(endless, TOOLS)))
    assert text == "route failed: a.lua:1: used more than 50 ms of CPU time"


def test_the_budget_is_a_setting_and_covers_every_method(serve):
    text = """function t:declare() while self.name == "endless" do end end
        function t:bind(binding) while binding.key == "endless" do end end
        function t:unbind() while true do end end
        function t:route() end"""
    server = serve(CONFIG + "limits: {script_time: 30ms}", script(text))
    broker = server.broker
    queue = broker.bound_queue(broker.exchange("x-test", "x"), "key")
    refusal(broker, lambda channel: channel.exchange_declare("endless", "x-test"))
    refusal(broker, lambda channel: channel.queue_bind(queue, "x", "endless"))
    broker.ch.queue_unbind(queue, "x", "key")
    logged = re.findall(r" error (\w+) failed .*a\.lua:(\d): used more than 30 ms", server.log)
    assert logged == [("declare", "1"), ("bind", "2"), ("unbind", "3")]


def test_loading_has_a_longer_budget(tmp_path):
    config = CONFIG + "limits: {script_time: 1ms}"
    assert check(tmp_path, {"a.lua": "for _ = 1, 1e7 do end"}, config)[0] == 0


def test_slow_calls_do_not_add_up_and_let_other_clients_in(serve):
    count = 1000
    text = """local calls = 0
        function t:route(message)
          if message.routing_key == "ask" then moonhare.refuse("%d", calls) end
          calls = calls + 1
          for _ = 1, 3e5 do end
        end"""
    broker = serve(CONFIG + "limits: {script_time: 200ms}", script(text)).broker
    exchange, wire = broker.exchange("x-test"), broker.wire()
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    wire.write(*publish_frames(1, exchange, "", b"") * count)
    confirmed = wire.expect(1, Basic.Ack).method.delivery_tag
    assert int(publish_refusal(broker, exchange, "ask")) < count
    assert all(wire.confirms(1, range(confirmed + 1, count + 1)).values())


@pytest.mark.parametrize(
    ("excess", "cause"),
    [
        ("local all = {}; while true do all = { all } end", "not enough memory"),
        ("local text = 'a'; while true do text = text .. text end", "not enough memory"),
        ("('a'):rep(1 << 30)", "not enough memory"),
        ("('a'):rep(1 << 50)", "resulting string too large"),
        ("error('size ' .. #(''):rep(1 << 50))", "size 0"),
        ("error(tostring(('a'):rep(1 << 21):find(('a'):rep(1 << 20) .. 'b', 1, true)))", "nil"),
        ("table.unpack({}, 1, 1 << 40)", "too many results to unpack"),
        ("local function f() return 1 + f() end f()", "not enough memory|stack overflow"),
        ("local function f() ('a'):gsub('.', f) end f()", "stack overflow"),
        ("local function f() xpcall(f, f) error 'deep' end f()", "deep|used more"),
        ("('a'):rep(300):find(('a?'):rep(300))", "pattern too complex"),
        ("setmetatable({}, { __gc = function() while true do end end })", "'__gc' is not"),
        ("setmetatable({}, { __mode = 'v' })", "'__mode' is not"),
        ("local t = {}; for _ = 1, 60 do t = { t, t } end; moonhare.json.encode(t)", "not enough"),
        ("local t = ('a'):rep(999); for _ = 1, 60 do t = { t, t } end self.store:set(1, t)", "MiB"),
        ("moonhare.regex('^(a|b)*$'):test(('a'):rep(1 << 20))", "gave up"),
        ("setmetatable(_G, nil)", "cannot change a protected metatable"),
        ("getmetatable(message).__index = nil", "attempt to index a boolean"),
        ("string.dump(t.route)", "field 'dump'"),
        *(
            (f"local _ = {name}", f"'{name}' is not available to scripts")
            for name in "io os debug package coroutine load loadfile dofile collectgarbage".split()
        ),
    ],
)
def test_excess_fails_one_call(serve, excess, cause):
    seconds = 1 if "used more" in cause else 10
    config = CONFIG + f"limits: {{script_memory: 16MiB, script_time: {seconds}s}}"
    text = fails_and_recovers(serve(config, routing(excess)))
    assert re.match(rf"route failed: a\.lua:1: .*({cause})", text)


def test_a_metatable_cannot_be_made_weak_later(tmp_path):
    text = """local metatable = {}
        local holder = setmetatable({ {} }, metatable)
        metatable["__" .. "mode"] = "v"
        for i = 1, 1e5 do local _ = { i } end
        assert(holder[1] and metatable.__mode == "v")"""
    status, output = check(tmp_path, {"a.lua": text})
    assert status == 0, output


def test_a_script_that_keeps_overrunning_loses_its_time_and_gets_it_back(serve):
    heavy = "while message.size == 0 do end; for _ = 1, 3e6 do end"
    server = serve(CONFIG, routing(heavy))
    broker, count = server.broker, 400
    exchange, wire = broker.exchange("x-test"), broker.wire()
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    wire.write(*publish_frames(1, exchange, "", b"") * count)
    assert not any(wire.confirms(1, range(1, count + 1)).values())
    assert server.log.count("more than 50 ms") < 20 and "after repeated overruns" in server.log

    def heavy_call_works():
        with contextlib.suppress(NackError):
            broker.publish(exchange, "", "heavy")
            return True
        time.sleep(0.05)

    server.wait_until(heavy_call_works, "the script to recover")
    for _ in range(20):
        broker.publish(exchange, "", "heavy")


def test_a_full_script_refuses_and_can_still_unbind(serve):
    text = """local hoard
        local function fill() while true do hoard = { hoard } end end
        function t:route(message)
          if message.size == 0 then pcall(fill) elseif message.size == 1 then hoard = nil end
          local _ = message.body
          message:deliver(self.bindings[1])
        end"""
    broker = serve(CONFIG + "limits: {script_memory: 1MiB, script_time: 10s}", script(text)).broker
    queue = broker.bound_queue(broker.exchange("x-test", "x"), "a", "b")
    broker.publish("x", "", "ready")
    assert "not enough memory" in publish_refusal(broker, "x", body="x" * (1 << 20))
    channel = broker.channel()
    channel.basic_publish("x", "", "")  # whether this one still fits does not matter
    large = {"text": "x" * 50_000}
    for action in (
        lambda channel: channel.exchange_declare("y", "x-test", arguments=large),
        lambda channel: channel.queue_bind(queue, "x", "c", large),
    ):
        assert "a script may use 1048576 bytes" in refusal(broker, action)
    broker.ch.queue_unbind(queue, "x", "a")
    broker.publish_keys("x", ["1", "again"])
    assert broker.contents(queue)[-2:] == ["1", "again"]


def test_garbage_fails_no_call_of_a_script_that_fills_most_of_its_memory(serve):
    text = """local hoard, word = ("x"):rep(1 << 20), moonhare.regex "^\\\\w*$"
        hoard = { hoard, hoard .. 1, hoard .. 2, hoard .. 3 }
        function t:route()
          for i = 1, 50 do local _ = { i, hoard } end
          assert(word:test "a" and ("y"):rep(20000))
        end"""
    broker = serve(CONFIG + "limits: {script_memory: 6MiB, script_time: 10s}", script(text)).broker
    exchange, wire, count = broker.exchange("x-test"), broker.wire(), 3000
    wire.call(1, Confirm.Select(), Confirm.SelectOk)
    wire.write(*publish_frames(1, exchange, "", b"") * count)
    assert all(wire.confirms(1, range(1, count + 1)).values())


def test_loading_fails_cleanly_at_any_memory_cap(tmp_path):
    files = routing("", "require 'b';") | {"b.lua": "return { ('b'):rep(2000) }"}
    statuses = []
    for size in range(1024, 48 * 1024, 1500):
        status, output = check(tmp_path, files, CONFIG + f"limits: {{script_memory: {size}B}}")
        assert status == 0 or "not enough memory" in output, output
        statuses.append(status)
    assert (statuses[0], statuses[-1]) == (1, 0)


# Prints a digest for each thousand of the expressions in `cases`. An error counts as just "error".
DIGESTS = """
local function show(...)
  local parts = ""
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    if type(value) == "table" then
      for key = -2, 9 do parts = parts .. tostring(value[key]) .. "," end
    else
      parts = parts .. ("%q;"):format(value)
    end
  end
  return parts
end
local function all(...)
  local parts = ""
  for a, b in string.gmatch(...) do parts = parts .. show(a, b) end
  return parts
end
local function on_list(name, ...)
  local list = { "c", "a", "d", "b" }
  return show(table[name](list, ...)), list
end
local cases = { CASES }
local digest = 0
for n, case in ipairs(cases) do
  local fine, text = pcall(function() return show(case()) end)
  text = fine and text or "error"
  for i = 1, #text do digest = digest * 1000003 + text:byte(i) end
  if n % 1000 == 0 then print("digest " .. digest); digest = 0 end
end
"""
PATTERN_PIECES = (
    "a a b . . * + - ? ( ) () (.) (a*) (%w+) ^ $ % %1 %2 %0 %a %d %s %p %u %l %x %c %g %W %z %. "
    "%b() %baa %b %f[%w] %f[^a] %f [ab] [^a] [a-c] [%d_] []] [^]] [a-] [%]] [ ] \\0"
).split()


def random_case(chance):
    def text(pieces, most):
        return '"' + "".join(chance.choices(pieces, k=chance.randint(0, most))) + '"'

    def numbers(most):
        return [str(chance.randint(-2, 6)) for _ in range(chance.randint(0, most))]

    both = [text([*"aaabbc() ]-.A_", "\\0011", "\\000"], 8), text(PATTERN_PIECES, 4)]
    replacement = chance.choice([text(["x", "%0", "%1", "%2", "%%", "%"], 2), "show", "{ a = 1 }"])
    function, *arguments = chance.choice(
        [
            ["string.find", *both, *numbers(2)],
            ["string.match", *both, *numbers(1)],
            ["all", *both, *numbers(1)],
            ["string.gsub", *both, replacement, *numbers(1)],
            ["string.rep", both[0], *numbers(2)],
            ["on_list", f'"{chance.choice(["insert", "remove", "unpack", "sort"])}"', *numbers(2)],
            ["on_list", f'"{chance.choice(["move", "concat"])}"', *numbers(3)],
            ["xpcall", chance.choice(["show", "error", "math.max"]), "type", *numbers(2)],
        ]
    )
    return f"function() return {function}({', '.join(arguments)}) end"


def test_the_guarded_functions_agree_with_plain_lua(tmp_path):
    chance = random.Random(1)
    text = DIGESTS.replace("CASES", ",\n".join(random_case(chance) for _ in range(20_000)))
    status, output = check(tmp_path, {"a.lua": text}, PATIENT)
    assert status == 0, output
    plain = subprocess.run(["lua5.4", tmp_path / "a.lua"], capture_output=True, text=True)
    assert len(plain.stdout.splitlines()) == 20, plain.stderr
    assert re.findall(r"digest .*", output) == plain.stdout.splitlines()

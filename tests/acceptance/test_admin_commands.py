"""Commands of Lua scripts, through moonharectl and over HTTP."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from admin_support import PAUSE, Admin, command, finish
from broker import eventually
from control import Control
from server import ROOT

pytestmark = pytest.mark.moonhare_only

PRUNE = """local moonhare = require "moonhare"
local prune = moonhare.command "prune"       -- moonharectl run prune --vhost / --apply
prune.summary = "Delete empty queues that nobody consumes"
prune.options = { vhost = "/", apply = false }   -- the defaults give types and --help

function prune.run(broker, options, out)
  for queue in broker:vhost(options.vhost):queues() do
    if queue.messages == 0 and queue.consumers == 0 then
      out:row { queue = queue.name }         -- a table on a terminal, or JSON with --json
      if options.apply then queue:delete() end
    end
  end
end

moonhare.on("start", function(broker) broker:vhost("/"):declare_queue("audit", { durable = true }) end)
moonhare.every(60000, function(broker) moonhare.log.info("tick") end)
"""  # noqa: E501
ECHO = command(
    "echo", "out:row(options)", '{ dry_run = true, count = 1, ratio = 0.5, key = "", all = false }'
)
DEFAULTS = {"dry_run": True, "count": 1, "ratio": 0.5, "key": "", "all": False}


def test_the_example_of_an_admin_script(serve):
    admin = Admin(serve, PRUNE, prelude="")
    broker = admin.broker
    assert admin.get("/queues/%2F/audit")["durable"]
    broker.fill(broker.queue("full"), "a")
    broker.consume(broker.queue("used"))
    broker.queue("private", exclusive=True)
    assert admin.rows("prune") == [{"queue": "audit"}, {"queue": "private"}]
    assert admin.ctl("run", "prune", "--vhost", "/", "--apply").stdout == "queue\naudit\nprivate\n"
    assert [queue["name"] for queue in admin.get("/queues")] == ["full", "used"]
    assert admin.rows("prune") == []
    assert re.search(r"admin\.lua:7: no vhost 'x'", admin.failure("prune", "--vhost", "x"))
    assert "no vhost 'x'" in admin.ctl("-p", "x", "run", "prune", status=1).stderr
    assert "prune\tDelete empty queues" in admin.ctl("run").stdout
    assert re.search(r"consumes\n.*--vhost TEXT +\(default: /\)\n  --apply\n",
                     admin.ctl("run", "prune", "--help").stdout, re.DOTALL)  # fmt: skip
    assert "the nearest is 'prune'" in admin.failure("prun", status=3)

    admin.server.write("admin.lua", PRUNE + "\n")
    assert re.match(r"reloaded\n.*admin\.lua", admin.ctl("reload").stdout)
    assert admin.rows("prune") == []  # `start` has not come again


def test_the_examples_of_the_manual(serve):
    manual = (ROOT / "docs/lua-admin.md").read_text()
    examples = re.findall(r"```lua\n(.*?)```", manual, re.DOTALL)
    admin = Admin(serve, *(f"do\n{text}end\n" for text in examples), prelude="")
    broker = admin.broker
    broker.queue("dead")
    work = broker.queue(dead_letter_exchange="", dead_letter_routing_key="dead")
    broker.fill(work, "job", expiration="0")
    broker.publish("amq.direct", "nowhere", "stray")
    eventually(lambda: (admin.depth("dead"), admin.depth("lost")), (1, 1))
    for line in "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines():
        admin.ctl(*shlex.split(line)[1:])
    assert broker.drain(work)[0].headers["x-rescued"] is True
    assert broker.drain("lost")[0].headers == {"x-lost-at": "amq.direct"}
    assert admin.rows("depths", "--vhost", "acme") == [{"queue": "orders", "messages": 1}]
    assert admin.script()["failures"] == 0


def test_options_are_typed(serve):
    admin = Admin(serve, ECHO)
    for words, changes in {
        "": {},
        "--count -7 --ratio=2 --key 10 --all": {"count": -7, "ratio": 2, "key": "10", "all": True},
        "--no-dry-run --timeout 9": {"dry_run": False},
        "--dry_run=false --all true": {"dry_run": False, "all": True},
    }.items():
        assert admin.rows("echo", *words.split()) == [DEFAULTS | changes]
    for words, complaint in {
        "--cuont 1": "the nearest is --count",
        "--count 1.5": "'count' must be a whole number",
        "--ratio nan": "'ratio' must be a number",
        "--all=maybe": "true or false",
        "--key": "--key needs a value",
        "--all --all": "given twice",
        "--vhost /": "unknown option --vhost",
        "stray": "unexpected argument",
    }.items():
        assert complaint in admin.failure("echo", *words.split(), status=2)

    answer = admin.http("POST", "/api/commands/echo", {"dry-run": "false", "count": 3.0})
    changed = DEFAULTS | {"dry_run": False, "count": 3}
    assert answer.json() == {"output": [changed], "status": "ok"}
    for body in ({"other": 1}, {"key": 1}, {"count": True}):
        answer = admin.http("POST", "/api/commands/echo", body)
        assert answer.status_code == 400 and f"'{next(iter(body))}'" in answer.json()["reason"]
    assert admin.http("POST", "/api/commands/none").status_code == 404


def test_rows_and_lines_keep_their_order(serve):
    body = """out:row { b = 1, queue = "q\\27", a = "x" }; out:row { a = "long" }
              out:print("%d%%", 5); out:row { c = { 1, 2 } }; out:row {}"""
    admin = Admin(serve, command("show", body))
    piped = "queue\ta\tb\nq\\u001b\tx\t1\n\tlong\t\n5%\nqueue\ta\tb\tc\n\t\t\t1,2\n\t\t\t\n"
    assert admin.ctl("run", "show").stdout == piped
    assert admin.rows("show")[1:] == [{"a": "long"}, {"c": [1, 2]}, {}]
    shown = Control(admin.server.folder).screen("run", "show")
    assert shown.startswith("queue    a     b\nq\\u001b  x     1\n         long\n5%\n")


def test_a_failure_is_told_however_late_it_comes(serve):
    body = 'for n = 1, options.rows do out:row { n = n } end\nerror "broken"'
    admin = Admin(
        serve, command("fail", body, "{ rows = 1 }"), command("no", 'moonhare.refuse "not now"')
    )
    for count, status in ((1, 500), (20000, 200)):
        answer = admin.http("POST", "/api/commands/fail", {"rows": count})
        document = answer.json()
        assert (answer.status_code, len(document["output"])) == (status, count)
        assert (document["status"], document["reason"]) == ("failed", "admin.lua:2: broken")
        result = admin.ctl("run", "fail", "--rows", count, status=1)
        assert len(result.stdout.splitlines()) == count + 1 and "admin.lua:2" in result.stderr
    assert admin.failure("no").endswith("no failed: not now\n")
    script = admin.script()
    assert script["failures"] == 4 and script["last_error"].endswith("admin.lua:2: broken")
    assert script["commands"] == ["fail", "no"] and script["memory"] > 0 < script["last_error_at"]
    assert body in admin.ctl("show", "script", script["file"]).stdout
    assert "admin.lua:2: broken" in admin.ctl("scripts").stdout
    public = admin.http("GET", "/metrics", auth=None).text
    assert 'moonhare_script_failures_total{script="admin.lua"} 4\n' in public
    assert "broken" not in public and str(admin.server.folder) not in public
    assert "admin.lua:2: broken" in admin.http("GET", "/metrics/per-object").text


def test_endless_output_waits_for_its_reader_and_ends_with_it(serve):
    flood = 'local _ = vhost:declare_queue "on"; while true do out:row { x = ("x"):rep(9999) } end'
    admin = Admin(serve, command("flood", flood))
    with admin.server.memory_grows_less_than(32 << 20):
        process = admin.launch("flood")
        admin.server.wait_for_rest(0.01, during=0.1)
    process.kill()
    process.communicate()
    admin.broker.expect_service()
    admin.server.wait_for_rest(0.01, during=0.1)


def test_the_budget_applies_between_calls_of_the_broker(serve):
    admin = Admin(
        serve,
        command("spin", "while true do pcall(function() while true do end end) end"),
        command("busy", 'out:print "on"; repeat until vhost:has_queue "go"'),
        command(
            "hog", "local t = {}; while true do t[#t + 1] = ('x'):rep(1e6); broker:sleep(0) end"
        ),
    )
    assert re.search(r"admin\.lua:1: .*CPU time", admin.failure("spin"))
    assert "not enough memory" in admin.failure("hog")
    process = admin.launch("busy")
    goal = admin.server.cpu_seconds() + 0.1
    admin.server.wait_until(lambda: admin.server.cpu_seconds() > goal, "two budgets of work")
    admin.broker.expect_service()
    admin.broker.queue("go")
    finish(process)


def test_a_command_finishes_on_its_old_code(serve):
    admin = Admin(serve, command("slow", PAUSE + 'out:print "old"'))
    process = admin.launch("slow")
    admin.rewrite(command("slow", 'out:print "new"'))
    assert admin.ctl("run", "slow").stdout == "new\n"
    admin.broker.queue("go")
    assert finish(process) == "old\n"


def test_a_shutdown_ends_what_is_running(serve):
    body = f'for _ in vhost:queues() do for _ in vhost:queue("q"):browse() do {PAUSE} end end'
    timer = "moonhare.every(1, function(broker) while true do broker:sleep(5) end end)"
    admin = Admin(serve, command("slow", body), timer)
    admin.broker.fill(admin.broker.queue("q"), "a")
    assert admin.broker.depth("q") == 1
    process = admin.launch("slow")
    admin.server.stop()
    finish(process, status=1)


def test_what_a_command_did_is_durable_when_it_ends(serve):
    body = 'local q = vhost:declare_queue "q"; for n = 1, 100 do q:publish(tostring(n)) end'
    admin = Admin(serve, command("fill", body))
    admin.rows("fill")
    assert admin.server.restart("kill").depth("q") == 100


def test_a_command_can_use_the_exchange_type_of_its_own_script(serve):
    kind = """local kind, saved = moonhare.exchange "x-own", {}
    function kind:route(message)
      assert(not pcall(saved.overview, saved), "re-entered")
      message:deliver(self.bindings[1])
    end
    """
    body = """saved = broker
    vhost:bind(vhost:declare_exchange("x", "x-own"), vhost:declare_queue "q")
    out:row { routed = vhost:publish("x", "", "a") }"""
    assert Admin(serve, kind, command("own", body)).rows("own") == [{"routed": True}]


def test_mistakes_in_definitions_are_named_with_their_line(serve):
    admin = Admin(serve, ECHO)
    run = "c.run = print"
    for text, complaint in {
        'moonhare.command "a b"': "name of a command",
        'moonhare.command "a"': "needs a function run",
        f'local c = moonhare.command "a"; c.sumary = ""; {run}': "no field 'sumary'",
        f'local c = moonhare.command "a"; c.options = {{ x = {{}} }}; {run}': "default of 'x'",
        f'local c = moonhare.command "a"; c.options = {{ json = true }}; {run}': "'json' is taken",
        'moonhare.command "a"; moonhare.command "a"': "defined twice",
        'moonhare.on("queue.made", print)': "only: .*queue.created",
        "moonhare.every(0, print)": "at least 1",
    }.items():
        admin.server.write("admin.lua", f'local moonhare = require "moonhare"\n{text}')
        assert re.search(rf"admin\.lua:2: .*{complaint}", admin.ctl("reload", status=1).stderr)
    assert admin.rows("echo") == [DEFAULTS]


def test_only_so_many_commands_run_at_once(serve):
    admin = Admin(serve, command("wait", PAUSE.replace("(2)", "(50)")), command("quick", ""))
    with ThreadPoolExecutor(64) as pool:
        running = [pool.submit(admin.http, "POST", "/api/commands/wait") for _ in range(64)]
        eventually(lambda: admin.script()["calls"], 64)
        assert "64 commands are running already" in admin.failure("quick")
        admin.broker.queue("go")
        assert {each.result().json()["status"] for each in running} == {"ok"}
    admin.ctl("run", "quick")


def test_counters_are_in_the_metrics_and_outlive_a_reload(serve):
    count = command("count", 'moonhare.counter("runs"):increment(2)')
    admin = Admin(serve, count)
    admin.ctl("run", "count")
    admin.rewrite(count, "\n")
    admin.ctl("run", "count")
    expected = "# TYPE moonhare_custom_runs_total counter\n"
    metrics = admin.http("GET", "/metrics").text
    assert expected in metrics and "\nmoonhare_custom_runs_total 4\n" in metrics


def test_log_functions_take_a_format_or_plain_values(serve):
    body = 'moonhare.log.warn("%d%%", 5); local info = moonhare.log.info; '
    body += 'info("seen", 3, nil); info(1, 2)'
    admin = Admin(serve, command("say", body))
    admin.ctl("run", "say")
    assert re.search(r"warning .*: 5%\n.*: seen 3 nil\n.*: 1 2\n", admin.server.log)

"""`moonhare test` and `moonhare new`, and the documents that teach them."""

import re
import shlex

import pytest

from compiler import plugin_of
from server import MOONHARE, MOONHARECTL, ROOT, run

HEAD = 'local test = require "moonhare.test"\n'
SCRIPT_HEAD = 'local moonhare = require "moonhare"\n'


def moonhare_test(folder, text, **scripts):
    """Runs `text` from the second line of a_test.lua on; returns the status and the output."""
    (folder / "a_test.lua").write_text(HEAD + text)
    for name, content in scripts.items():
        (folder / f"{name}.lua").write_text(SCRIPT_HEAD + content)
    done = run(MOONHARE, "test", "a_test.lua", cwd=folder)
    return done.returncode, done.stdout + done.stderr


def passes(folder, body, **scripts):
    text = f'test("it", function(broker) {body} end)'
    assert moonhare_test(folder, text, **scripts) == (0, "1 passed\n")


@pytest.mark.parametrize("kind", ["exchange", "policy", "command"])
def test_new_writes_a_script_whose_test_passes(tmp_path, kind):
    made = run(MOONHARE, "new", kind, "my-first", cwd=tmp_path)
    assert "moonhare test my-first_test.lua" in made.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my-first.lua", "my-first_test.lua"]
    done = run(MOONHARE, "test", tmp_path / "my-first_test.lua")
    assert done.returncode == 0 and re.fullmatch(r"[1-9] passed\n", done.stdout), done.stdout
    (tmp_path / "moonhare.yaml").write_text(re.search(r"scripts: \[.*\]", made.stdout)[0])
    assert run(MOONHARE, "check", "--config", tmp_path / "moonhare.yaml").returncode == 0


def test_new_refuses_a_name_that_no_command_can_have(tmp_path):
    done = run(MOONHARE, "new", "command", "9x", cwd=tmp_path)
    assert done.returncode != 0 and "begins with a letter" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing", ["a.lua", "a_test.lua"])
def test_new_overwrites_nothing(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    done = run(MOONHARE, "new", "policy", "a", cwd=tmp_path)
    assert done.returncode == 1 and f"{existing}: it exists" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "mine"}


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("test.equal({ 1, 2 }, { 1, 3 })", "at [2]\n  expected: { 1, 3 }\n    actual: { 1, 2 }"),
        ("broker:expect('q', { 'a' })", 'expected: { "a" }\n    actual: {}'),
        ("broker:publish('', 'q', 'b') broker:expect('q', {})", 'actual: { "b" }'),
        ("broker:publish('', 'q') broker:expect('q', {{ type = 't' }})", "at [1].type"),
        ("broker:publish('gone', '')", "the publish was refused: no exchange 'gone'"),
        ("test.refused('x', function() end)", "actual: it succeeded"),
        ("test.refused('zz', function() broker:get 'gone' end)", "actual: no queue 'gone'"),
        ("test.refused('typo', function() error 'typo' end)", "typo"),
        ("broker:queue('r', { durabel = true })", 'unknown name "durabel"'),
        ("broker:publish('', 'q', '', { priority = 300 })", "priority cannot be 300"),
        ("broker:publsh()", 'no method "publsh"'),
        ("broker:get 'q'", 'queue "q" is empty'),
        ("broker:advance(-1)", "cannot advance"),
        ("broker:load 'missing.lua'", "cannot read missing.lua"),
        ("broker:load 'tick.lua' broker:advance(100)", "an extension failed: tick.lua:2: late"),
        ("broker:run 'nothing'", "no command 'nothing'"),
    ],
)
def test_a_failure_names_its_line_and_cause(tmp_path, body, report):
    text = f"""test("bad", function(broker) broker:queue "q"\n{body}\nend)
        test("good", function(broker) broker:queue("q", {{ durable = true }}) end)"""
    status, output = moonhare_test(
        tmp_path, text, tick="moonhare.every(100, function() error 'late' end)"
    )
    assert status == 1 and output.startswith("FAIL bad (a_test.lua:2)\na_test.lua:3: "), output
    assert report in output and output.endswith("1 failed, 1 passed\n")


@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("", "it has no tests"),
        ("local = 1", "a_test.lua:2: <name> expected"),
        ("require 'moonhare'", "this is a script"),
        ("test('no body')", 'write test("name"'),
        ("test('exits', function() os.exit(7) end)", "exited with 7"),
    ],
)
def test_a_file_that_tests_nothing_fails(tmp_path, text, report):
    status, output = moonhare_test(tmp_path, text)
    assert status == 1 and report in output


def test_everything_follows_the_clock(tmp_path):
    script = """local store, policy = moonhare.store "s", moonhare.policy "p"
        policy:on("basic.publish", function(message)
          message.headers.at = moonhare.now()
          message.headers.first = store:add("seen", true, { ttl = 5000 })
          if message.type == "later" then message:delay(86400000) end
        end)
        moonhare.every(3600000, function() moonhare.log.info("tick") end)"""
    body = """broker:load "a.lua"
        broker:queue "q"
        local start = broker:now()
        broker:publish("", "q", "a", { type = "later" })
        broker:publish("", "q", "b", { expiration = "4000" })
        test.equal(broker:messages("q")[1].headers, { at = start, first = false })
        broker:advance(6000)
        broker:publish("", "q", "c")
        broker:expect("q", { { body = "c", headers = { at = start + 6000, first = true } } })
        broker:advance(86400000 - 6001)
        test.equal(broker:delayed("exchange", ""), 1)
        broker:advance(20)
        broker:expect("q", { "a" })
        test.equal(select(2, broker:log():gsub("tick", "")), 24)"""
    passes(tmp_path, body, a=script)


def test_clients_meet_the_hooks(tmp_path):
    script = """local policy = moonhare.policy "p"
        for _, event in ipairs { "basic.consume", "basic.publish" } do
          policy:on(event, function(_, client)
            if client.user == moonhare.options.banned then moonhare.refuse "not you" end
          end)
        end"""
    body = """broker:load("a.lua", { banned = "ann" })
        local ann = broker:connect("ann", { vhost = "shop" })
        ann:queue "q"
        test.equal({ ann:try_publish("", "q") }, { "nack", "not you" })
        test.equal(select(2, test.refused("not you", function() ann:consume "q" end)), 406)
        broker:reload("a.lua", { banned = "bob" })
        test.equal({ ann:try_publish("", "q", "\\0\\255") }, { "ack" })
        ann:consume "q"
        test.equal(broker:api("GET", "/queues/shop/q").consumers, 1)
        ann:get "q"
        ann:close()
        test.equal(broker:api("GET", "/api/queues?columns=consumers"), { { consumers = 0 } })
        local bob = broker:connect("bob", { vhost = "shop" })
        bob:expect("q", { { body = "\\0\\255", redelivered = true } })
        broker:api("PUT", "/api/permissions/shop/bob", { configure = "", read = "", write = "" })
        test.equal(select(2, test.refused("access", function() bob:get "q" end)), 403)"""
    passes(tmp_path, body, a=script)


def blocks(document):
    """The language and the text of each example."""
    return re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / document).read_text(), re.DOTALL)


def save(folder, text):
    """An example that is a file has its name in its first line."""
    path = folder / text.split()[1]
    path.write_text(text)
    return path


def test_the_example_of_the_reference_passes(tmp_path):
    [text] = [text for language, text in blocks("testing.md") if language == "lua"]
    assert run(MOONHARE, "test", save(tmp_path, text)).stdout == "1 passed\n"


def test_the_tutorial_works_as_it_is_written(tmp_path, serve):
    server, output = None, ""
    for language, text in blocks("tutorial.md"):
        if language in ("lua", "yaml"):
            save(tmp_path, text)
        for program, *words in map(shlex.split, text.splitlines() if language == "sh" else []):
            if words[0] == "serve":
                files = {path.name: path.read_text() for path in tmp_path.iterdir()}
                server = serve(files=files, flags=words[3:])
                continue
            start = (
                [MOONHARE]
                if program == "moonhare"
                else [MOONHARECTL, "--data-dir", server.data_dir]
            )
            done = run(*start, *words, cwd=tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
            output += done.stdout
    assert re.search(r"world\s+1", output) or re.search(r"1\s+world", output)
    server.write("regions.lua", (tmp_path / "regions.lua").read_text() + "-- edited")
    server.wait_for_log(r"reloaded .*; changed \S*regions.lua; 2 unchanged")


def test_a_plugin_that_crashes_fails_only_its_case(tmp_path):
    source = """#include <moonhare/plugin.h>
        #include <stdlib.h>
        static bool load(mh_call *call, const mh_host *host) {
            if (host->options(call).size > 0)
                abort();
            return true;
        }
        MH_PLUGIN(load, NULL);"""
    (tmp_path / "a.so").write_bytes(plugin_of(source))
    text = """test("bad", function(broker) broker:load("a.so", { crash = true }) end)
        test("good", function(broker) broker:load "a.so" broker:reload() end)"""
    status, output = moonhare_test(tmp_path, text)
    assert status == 1 and "the broker crashed" in output and "1 failed, 1 passed" in output

"""What an operator is told where an edit, a hook or a command would otherwise go unnoticed."""

import pytest

from definitions_support import binding, exchange, load, queue, refusal

pytestmark = pytest.mark.moonhare_only

SCRIPT = """\
local moonhare = require "moonhare"
moonhare.policy("bounds"):on("queue.declare", { name = "^short" }, function(queue)
  queue:default("x-max-length", 3)
end)
moonhare.command("tidy").run = function() error "no broom" end
"""


@pytest.fixture
def scripted(serve):
    return serve("scripts: [own.lua]", {"own.lua": SCRIPT})


def test_a_reload_names_the_edits_that_flags_override(server):
    server.write("moonhare.yaml", "data_dir: other\nlisten: {amqp: localhost:1}")
    answer = server.http("/api/reload", "POST").json()
    assert (answer["overridden"], answer["needs_restart"]) == (["data_dir", "listen.amqp"], [])
    server.wait_for_log("the command line overrides the edit of data_dir, listen.amqp")
    assert server.http("/api/reload", "POST").json()["summary"] == "nothing changed"


def test_a_queue_shows_the_arguments_that_hooks_gave_it(scripted):
    load(scripted, {"queues": [queue("short", arguments={"x-expires": 60000}), queue("long")]})
    scripted.restart("kill")
    long, short = scripted.http("/api/queues").json()
    assert "default_arguments" not in long
    assert short["arguments"] == {"x-expires": 60000}
    assert short["default_arguments"] == {"x-max-length": 3}


def test_the_log_names_a_command_that_fails(scripted):
    assert scripted.http("/api/commands/tidy", "POST", json={}).json()["status"] == "failed"
    scripted.wait_for_log("the command 'tidy' failed: .*own.lua:5: no broom")


def test_a_weight_without_quotes_is_told_to_get_them(server):
    document = {
        "exchanges": [exchange("shards", "x-consistent-hash")],
        "queues": [queue("q")],
        "bindings": [binding("shards", "q", 1)],
    }
    assert "'routing_key' must be a string; put the number in quotes" in refusal(server, document)

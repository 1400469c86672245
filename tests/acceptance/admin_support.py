"""A broker with admin scripts, and moonharectl's `run` for it."""

import json
import subprocess

from server import MOONHARECTL, run

PRELUDE = 'local moonhare = require "moonhare"; '
CONFIG = "scripts:\n  - admin.lua\n"


def command(name, body, options="{}"):
    """The text of a command, in which `vhost` is "/". The body starts on its first line."""
    return (
        f'do local c = moonhare.command "{name}"; c.options = {options}; '
        f'function c.run(broker, options, out) local vhost = broker:vhost "/"; {body}\nend end\n'
    )


class Admin:
    def __init__(self, serve, *parts, config="", prelude=PRELUDE):
        self.server = serve(CONFIG + config, {"admin.lua": prelude + "".join(parts)})

    @property
    def broker(self):
        return self.server.broker

    def arguments(self, *words):
        return [MOONHARECTL, "--data-dir", self.server.data_dir, *map(str, words)]

    def ctl(self, *words, status=0):
        result = run(*self.arguments(*words))
        assert result.returncode == status, result.stderr
        return result

    def rows(self, name, *options):
        return json.loads(self.ctl("run", name, *options, "--json").stdout)

    def failure(self, name, *options, status=1):
        return self.ctl("run", name, *options, status=status).stderr

    def launch(self, name, *options):
        """Starts a command, whose first line of output says that it is under way."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(self.arguments("run", name, *options), **pipes)
        assert process.stdout.readline()
        return process

    def http(self, method, path, body=None, auth=("guest", "guest")):
        return self.server.http(path, method, auth, json=body)

    def get(self, path):
        answer = self.http("GET", f"/api{path}")
        answer.raise_for_status()
        return answer.json()

    def script(self):
        return next(each for each in self.get("/scripts") if each["file"].endswith("admin.lua"))

    def depth(self, queue):
        return self.get(f"/queues/%2F/{queue}")["messages"]

    def messages(self, queue):
        return self.get(f"/queues/%2F/{queue}/messages?count=10000")

    def bodies(self, queue):
        return [message["payload"] for message in self.messages(queue)]

    def rewrite(self, *parts):
        self.server.write("admin.lua", PRELUDE + "".join(parts))
        return self.ctl("reload").stdout


# For a command: it tells that it is under way, and waits for the test to declare the queue "go".
PAUSE = 'out:print "paused"; repeat broker:sleep(2) until vhost:has_queue "go"; '


def finish(process, status=0):
    """Returns what else a launched command printed, on both streams."""
    output, errors = process.stdout.read(), process.stderr.read()
    process.communicate()
    assert process.returncode == status, errors
    return output + errors

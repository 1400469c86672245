"""Runs moonharectl, through pipes or on a terminal, and definitions for it to work on."""

import contextlib
import json
import os
import pty
import re
import subprocess

from server import BUILD, MOONHARECTL, SANITIZER_REPORT, START_STOP_PATIENCE

ENVIRONMENT = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "MOONHARECTL_URL": ""}


def execute(command, cwd, status=0, stdin=b"", **environment):
    result = subprocess.run(
        command,
        cwd=cwd,
        input=stdin,
        capture_output=True,
        env={**ENVIRONMENT, **environment},
        timeout=START_STOP_PATIENCE,
    )
    errors = result.stderr.decode()
    assert result.returncode == status and not SANITIZER_REPORT.search(errors), (command, errors)
    return result


class Terminal:
    """A run whose three streams, and whose controlling terminal, are a pty."""

    def __init__(self, arguments, cwd):
        self.master, slave = pty.openpty()
        self.shown = b""
        self.process = subprocess.Popen(
            ["setsid", "--wait", "--ctty", MOONHARECTL, *arguments],
            cwd=cwd,
            env={**ENVIRONMENT, "LC_ALL": "C"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)

    def wait_for(self, text):
        while text.encode() not in self.shown:
            self.shown += os.read(self.master, 65536)

    def answer(self, prompt, line):
        self.wait_for(prompt)
        os.write(self.master, f"{line}\n".encode())

    def finish(self, status=0):
        with contextlib.suppress(OSError):  # EIO, once the other side is closed
            while piece := os.read(self.master, 65536):
                self.shown += piece
        os.close(self.master)
        assert self.process.wait() == status, self.shown
        return self.shown.decode().replace("\r\n", "\n")


class Control:
    """Runs moonharectl in a folder, where it finds a server's socket by default."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, *arguments, **options):
        return execute([MOONHARECTL, *arguments], self.folder, **options)

    def __call__(self, *arguments, **options):
        return self.run(*arguments, **options).stdout.decode()

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))

    def rows(self, *arguments):
        return [line.split("\t") for line in self(*arguments, "--no-header").splitlines()]

    def error(self, status, *arguments, **options):
        result = self.run(*arguments, status=status, **options)
        assert result.stdout == b""
        (line,) = result.stderr.decode().splitlines()
        return line

    def terminal(self, *arguments):
        return Terminal(arguments, self.folder)

    def screen(self, *arguments, status=0):
        """What a terminal shows, less the progress that a busy machine may bring about."""
        shown = self.terminal(*arguments).finish(status)
        return re.sub("\r[a-z][^\r\n\x1b]*\x1b\\[K|\r\x1b\\[K", "", shown)

    def shell(self, line):
        execute(["bash", "-o", "pipefail", "-c", line], self.folder)


IN_ROOT = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
ALICE = {"user": "alice", "vhost": "shop", "write": ".*", "read": ".*"}
POLICY = {"vhost": "/", "pattern": "^none", "definition": {"max-length": 9}}
SHOVEL = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
STAGE = {
    "vhosts": [{"name": "shop"}],
    "users": [{"name": "alice", "password": "old", "tags": []}],
    "permissions": [{**ALICE, "configure": ".*"}],
    "topic_permissions": [{**ALICE, "exchange": "amq.topic"}],
    "queues": [{**IN_ROOT, "name": "orders"}],
    "exchanges": [{**IN_ROOT, "name": "events", "type": "topic"}],
    "bindings": [
        {
            "vhost": "/",
            "source": "events",
            "destination_type": "queue",
            "destination": "orders",
            "routing_key": "order.#",
            "arguments": {},
        }
    ],
    "policies": [{**POLICY, "name": "short"}],
    "parameters": [
        {"vhost": "/", "component": "shovel", "name": "move", "value": SHOVEL},
        {"vhost": "/", "component": "operator_policy", "name": "ceiling", "value": POLICY},
    ],
}

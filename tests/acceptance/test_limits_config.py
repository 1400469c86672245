"""The limits of docs/limits.md on a configuration and what it names, at and past each value."""

import os

import pytest

from admin_support import PRELUDE
from backlog import MIB
from compiler import plugin_of
from server import MOONHARE, ROOT, SANITIZED, run

pytestmark = pytest.mark.moonhare_only


TEN_YEARS_MS = 3650 * 86_400_000


def check(folder, config):
    """The exit status of `moonhare check`, and its complaints."""
    (folder / "a.yaml").write_text(config)
    caps = ["--cpu=10"] + [f"--data={384 * MIB}"] * (not SANITIZED)
    done = run("prlimit", *caps, MOONHARE, "check", "--config", folder / "a.yaml")
    return done.returncode, done.stderr


def padded(size):
    return "#".ljust(size)


# A name: the limit, the configuration that goes as far as `n`, and the complaint past the limit.
IN_CONFIG = {
    "file": (4 * MIB, padded, "larger than 4 MiB"),
    "size": (1 << 50, "limits: {{memory: {}}}".format, "must be from"),
    "body": (512 * MIB, "limits: {{message_size: {}}}".format, "to 512MiB"),
    "duration": (TEN_YEARS_MS, "limits: {{consumer_timeout: {}ms}}".format, "must be from"),
    "password": (1023, lambda n: f"tls: {{key_password: {'p' * n}}}", "less than 1024 bytes"),
    "command": (64, "scripts: [{{file: b.lua, options: {{n: {}}}}}]".format, "up to 64 letters"),
    "offers": (1000, "scripts: [{{file: a.lua, options: {{n: {}}}}}]".format, "may have 1000"),
}


@pytest.mark.parametrize("name", IN_CONFIG)
def test_a_configuration(tmp_path, name):
    limit, config, complaint = IN_CONFIG[name]
    timers = "for _ = 1, moonhare.options.n do moonhare.every(9000, print) end"
    (tmp_path / "a.lua").write_text(PRELUDE + timers)
    named = "moonhare.command(('c'):rep(moonhare.options.n)).run = print"
    (tmp_path / "b.lua").write_text(PRELUDE + named)
    status, output = check(tmp_path, config(limit))
    assert status == 0, output
    status, output = check(tmp_path, config(limit + 1))
    assert status == 1 and complaint in output


@pytest.mark.parametrize(
    ("config", "size", "complaint"),
    [
        (f"scripts: [{'a.lua,' * 1025}]", 0, "more than 1024 scripts"),
        (f"plugins: [{'a.so,' * 1025}]", 0, "more than 1024 plugins"),
        ("tls: {certificate: large}", 4 * MIB + 1, "at most 4 MiB"),
        ("definitions: large", 256 * MIB + 1, "larger than 256 MiB"),
        ("plugins: [./large]", 1024 * MIB + 1, "larger than 1 GiB"),
    ],
    ids=["scripts", "plugins", "certificate", "definitions", "plugin"],
)
def test_what_a_configuration_names(tmp_path, config, size, complaint):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", size)
    status, output = check(tmp_path, config)
    assert status == 1 and complaint in output


def test_the_state_of_a_plugin(tmp_path):
    source = (ROOT / "plugins/examples/size.c").read_text()
    for size, expected in ((16 * MIB, 0), (16 * MIB + 1, 1)):
        (tmp_path / "a.so").write_bytes(plugin_of(source.replace("sizeof(size_t)", str(size))))
        status, output = check(tmp_path, "plugins: [a.so]")
        assert (status, "larger than 16777216" in output) == (expected, expected)

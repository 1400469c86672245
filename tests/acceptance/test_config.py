"""The YAML file: what it may say, what is wrong with it, and what a reload makes of it."""

import contextlib
import os
import subprocess

import pytest

from broker import channel_error
from server import MOONHARE, Server, only_line, run

pytestmark = pytest.mark.moonhare_only

SAMPLE = """\
data_dir: données
listen:
  amqp: [127.0.0.1:1, "[::1]:2"]
limits:
  memory: 512MiB
"""


def defining(name):
    return f'local t = require("moonhare").exchange "{name}"\nfunction t:route() end\n'


@pytest.fixture
def check(tmp_path):
    """Runs `moonhare check` on conf/a.yaml, from the folder above."""
    (tmp_path / "conf").mkdir()

    def run_check(config, *flags, **scripts):
        encoded = config.encode() if isinstance(config, str) else config
        (tmp_path / "conf/a.yaml").write_bytes(encoded)
        for name, source in scripts.items():
            (tmp_path / f"conf/{name}.lua").write_text(source)
        return run(MOONHARE, "check", "--config", "conf/a.yaml", *flags, cwd=tmp_path)

    return run_check


def settings(result):
    """{key: its values, joined by spaces}"""
    assert (result.returncode, result.stderr) == (0, "")
    found = {}
    for line in result.stdout.splitlines()[:-1]:
        key, value = line.split(": ", 1)
        found[key] = f"{found[key]} {value}" if key in found else value
    return found


@pytest.mark.parametrize(
    "config", ["", "# nothing\n", "---\n", "limits:\nscripts:\nplugins: []\nlisten: {}\n"]
)
def test_defaults(check, config):
    found = settings(check(config))
    del found["limits.memory"]
    assert found == {
        "data_dir": "data",
        "listen.amqp": "localhost:5672",
        "listen.http": "localhost:15672",
        "tls.min_version": "1.2",
        "tls.client_certificates": "none",
        "tls.https_client_certificates": "none",
        "tls.login_name": "common_name",
        "log.format": "text",
        "log.level": "info",
        "limits.disk_free": "100MiB",
        "limits.message_size": "16MiB",
        "limits.consumer_timeout": "30m",
        "limits.handshake_timeout": "10s",
        "limits.busy_poll": "auto",
        "limits.script_memory": "64MiB",
        "limits.script_time": "50ms",
    }


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n").encode(),
        f"---\n{SAMPLE}\n\n---\n".encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "markers"],
)
def test_a_file_as_editors_save_it(check, content, tmp_path):
    found = settings(check(content))
    assert found["data_dir"] == "conf/données"
    assert found["listen.amqp"] == "127.0.0.1:1 [::1]:2"
    assert found["limits.memory"] == "512MiB"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.yaml", "conf"]


def test_flags_win(check):
    found = settings(check(SAMPLE, "--data-dir=d", "--amqp", "localhost:3", "--amqp=[::1]:4"))
    assert (found["data_dir"], found["listen.amqp"]) == ("d", "localhost:3 [::1]:4")


@pytest.mark.parametrize(
    "key, written, meant",
    [
        ("memory", "65536", "64KiB"),
        ("memory", "1GB", "1GB"),
        ("memory", "1.5 gib", "1536MiB"),
        ("memory", '"1001"', "1001B"),
        ("disk_free", "2 GB", "2GB"),
        ("disk_free", "2\u00a0GB", "2GB"),
        ("message_size", "536870912", "512MiB"),
        ("consumer_timeout", "1500", "1500ms"),
        ("consumer_timeout", "120m", "2h"),
        ("consumer_timeout", "0.5s", "500ms"),
    ],
)
def test_sizes_and_durations(check, key, written, meant):
    assert settings(check(f"limits: {{{key}: {written}}}"))[f"limits.{key}"] == meant


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))

MISTAKES = [
    ("limits:\n  memroy: 1", 2, "unknown key 'memroy'; the nearest valid key is 'memory'"),
    ("Data-Dir: a", 1, "the nearest valid key is 'data_dir'"),
    ("limits:\nmemory: 1", 2, "'memory', indented under 'limits'"),
    ("listen.amqp: a:1", 1, "'amqp', indented under 'listen'"),
    ("limits:\n  scripts: []", 2, "'scripts', not indented"),
    ("data_dir: a\n\ndata_dir: b", 3, "duplicate key 'data_dir', also on line 1"),
    ("data_dir: a\n---\ndata_dir: b", 2, "a second document"),
    ("- a", 1, "the file must be a mapping"),
    ("data_dir: [a]", 1, "data_dir must be a path, not a list"),
    ('data_dir: "a\\0b"', 1, "data_dir must be a path"),
    ("data_dir: ~/a", 1, "~ is not expanded"),
    ("data_dir: " + "a" * 5000, 1, "too long"),
    ("data_dir: !env HOME", 1, "the tag '!env'"),
    ("limits:\n  memory:", 2, "limits.memory has no value"),
    ("limits: {memory: 512M}", 1, "must be a size such as"),
    ("limits: {memory: 0.4}", 1, "must be a size such as"),
    ("limits: {memory: -1}", 1, "must be a size such as"),
    ("limits: {memory: 99999999999999999999999GB}", 1, "must be from 1B to"),
    ("limits: {message_size: 513MiB}", 1, "must be from 1B to 512MiB"),
    ("limits: {script_time: 0}", 1, "must be from 1ms to"),
    ("limits: {script_time: 5MiB}", 1, "must be a duration such as"),
    ("listen: {amqp: 5672}", 1, "'5672' is not HOST:PORT"),
    ("listen: {amqp: []}", 1, "at least one address"),
    ("listen:\n  http:\n" + "  - localhost:1\n" * 17, 19, "more than 16 addresses"),
    ("listen:\n  amqp: [::1]:5672", 2, "put it in quotes"),
    ("scripts: a.lua", 1, "scripts must be a list"),
    ("scripts:\n- options: {}", 2, "needs the key 'file'"),
    ("scripts:\n- {file: a, options: [1]}", 2, "options must be a mapping"),
    ("scripts:\n- {file: a, options: {n: 9223372036854775808}}", 2, "does not fit in 64 bits"),
    ("scripts:\n- {file: a, options: {%s: 1}}" % ("k" * 256), 2, "longer than 255 bytes"),
    ("scripts:\n- {file: a, options: {<<: {a: 1}}}", 2, "merge keys"),
    ("plugins: geo.so", 1, "plugins must be a list"),
    ("plugins: [{options: {}}]", 1, "needs the key 'file'"),
    ("scripts: [retyr]", 1, "no shipped policy is named 'retyr'"),
    ("scripts: [{name: a, file: a.lua}]", 1, "either 'file' or 'name'"),
    ("definitions: [a.json]", 1, "definitions must be a path or a mapping"),
    ("limits: {disk_free: 10%}", 1, "must be a size such as"),
    ("limits:\n\tmemory: 1", 2, "indent with spaces"),
    ("listen:\u00a0\n  amqp: a:1", 2, "line 1 has a no-break space"),
    ("```yaml\ndata_dir: a\n```", 1, "Markdown fence"),
    ("\ndata_dir: données\n".encode("latin-1"), 2, "UTF-8"),
    ("a: *b", 1, "has no anchor"),
    ("a: &a [*a]", 1, "inside its own anchor"),
    ("[" * 1_000_000, 1, "nested more than 64 levels"),
    (TOWER, 63, "nested more than 64 levels"),
    (LAUGHS, 19, "more than 32 MiB"),
]


@pytest.mark.parametrize("config, line, complaint", MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes_name_file_and_line(check, config, line, complaint):
    said = only_line(check(config))
    assert f"conf/a.yaml:{line}: " in said and complaint in said


def test_what_cannot_be_read(check, tmp_path):
    assert "larger than 4 MiB" in only_line(check("#" * (5 << 20)))
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("absent", "No such file"), ("conf", "regular"), ("pipe", "regular")]:
        line = only_line(run(MOONHARE, "check", "--config", name, cwd=tmp_path))
        assert f"cannot read {name}" in line and cause in line


def test_check_reports_every_error(check):
    result = check("lisen:\nlimits: {memory: x}\nscripts: [bad.lua, absent.lua]", bad="\nend")
    expected = ["a.yaml:1:", "a.yaml:2:", "bad.lua:2:", "absent.lua"]
    assert result.returncode == 1
    for part, line in zip(expected, result.stderr.splitlines(), strict=True):
        assert part in line


def test_two_types_of_one_name(check):
    line = only_line(check("scripts: [a.lua, b.lua]", a=defining("x-a"), b=defining("x-a")))
    assert "'x-a'" in line and "conf/a.lua" in line and "conf/b.lua" in line
    assert "built in" in only_line(check("scripts: [a.lua]", a=defining("topic")))


def test_options_are_typed_by_the_core_schema(check):
    config = """
        scripts:
          - file: a.lua
            options:
              integers: [12, -3, 0x1f, 0o17, 010, 9223372036854775807]
              reals: [1.5, 1e3, -.inf, !!float 2]
              strings: [yes, "12", 10s, 1_000, !!str true, ""]
              flags: &flags {on: True, off: false, none: ~}
              again: *flags
    """
    script = """
        local options = require("moonhare").options
        local function expect(list, ...)
          assert(#list == select("#", ...))
          for i, value in ipairs {...} do
            assert(list[i] == value and math.type(list[i]) == math.type(value), tostring(value))
          end
        end
        expect(options.integers, 12, -3, 31, 15, 10, math.maxinteger)
        expect(options.reals, 1.5, 1000.0, -math.huge, 2.0)
        expect(options.strings, "yes", "12", "10s", "1_000", "true", "")
        expect({options.flags.on, options.again.off, options.again.none}, true, false)
    """
    assert settings(check(config, a=script))["scripts"] == "conf/a.lua"
    assert "a.lua:" in only_line(check(config.replace("0x1f", "'0x1f'")))


def test_script_limits_reach_the_script(check):
    script = 'local kept = string.rep("x", 4 << 20)'
    assert check("scripts: [a.lua]", a=script).returncode == 0
    assert "memory" in only_line(check("scripts: [a.lua]\nlimits: {script_memory: 1MiB}"))


def expect_size_limit(broker, size):
    queue = broker.queue()
    broker.fill(queue, b"x" * size)
    with channel_error(406, broker.channel()) as channel:
        channel.basic_publish("", queue, b"x" * (size + 1))


def test_a_reload_applies_limits_to_open_connections(serve):
    server = serve("limits: {message_size: 1KiB}")
    expect_size_limit(server.broker, 1024)
    server.write("moonhare.yaml", "limits: {message_size: 2KiB}")
    assert "reloaded" in server.reload()
    expect_size_limit(server.broker, 2048)


@pytest.mark.parametrize(
    "rest, complaint",
    [
        ("scripts: [a.lua]\nlimts:", "moonhare.yaml:3: unknown key"),
        ("scripts: [a.lua, bad.lua]", "bad.lua:1:"),
        ("scripts: []", "'x-a'"),
    ],
)
def test_a_failed_reload_changes_nothing(serve, rest, complaint):
    files = {"a.lua": defining("x-a"), "bad.lua": "end"}
    server = serve("limits: {message_size: 1KiB}\nscripts: [a.lua]", files)
    server.broker.exchange("x-a")
    server.write("moonhare.yaml", "limits: {message_size: 2KiB}\n" + rest)
    (line,) = (line for line in server.reload().splitlines() if "reload" in line)
    assert "reload failed" in line and complaint in line
    expect_size_limit(server.broker, 1024)
    server.broker.exchange("x-a")


class ServerWithoutFlags(Server):
    """Takes its addresses and its folder from the file."""

    def configure(self, data_dir="data", http_port=None):
        amqp, http = f"localhost:{self.amqp_port}", f"127.0.0.1:{http_port or self.http_port}"
        self.write("moonhare.yaml", f"data_dir: {data_dir}\nlisten: {{amqp: {amqp}, http: {http}}}")

    def start(self):
        with self._log_file.open("wb") as log:
            command = [MOONHARE, "serve", "--config", self.config_file]
            self.process = subprocess.Popen(command, stderr=log)
        self.wait_for_log("is ready")


def test_a_reload_names_what_needs_a_restart(tmp_path):
    with contextlib.closing(ServerWithoutFlags(tmp_path)) as server:
        server.configure()
        server.start()
        server.configure("other", http_port=1)
        for _ in range(2):
            assert "a restart is needed to change data_dir, listen.http\n" in server.reload()
        server.configure()
        assert "restart" not in server.reload()
        assert not (tmp_path / "other").exists()
        server.broker.expect_service()


def test_flags_still_win_at_a_reload(serve):
    server = serve()
    server.write("moonhare.yaml", "data_dir: other\nlisten: {amqp: localhost:1}")
    said = server.reload()
    assert "reloaded" in said and "restart" not in said

"""The command lines of moonhare and moonharectl, and the data folder through which they meet."""

import contextlib
import socket
import stat

import pytest

from server import (
    ANY_PORTS,
    MOONHARE,
    MOONHARECTL,
    ROOT,
    Server,
    only_line,
    reserve_port,
    run,
)

pytestmark = pytest.mark.moonhare_only


@pytest.mark.parametrize("program", [MOONHARE, MOONHARECTL], ids=lambda path: path.name)
def test_help_and_version(program):
    usage, version = run(program, "--help"), run(program, "--version")
    assert usage.returncode == version.returncode == 0
    assert usage.stdout.startswith(f"Usage: {program.name} ")
    assert version.stdout.split()[0] == program.name


@pytest.mark.parametrize(
    "program, arguments, complaint",
    [
        (MOONHARE, "", "a command is needed"),
        (MOONHARE, "server", "unknown command 'server'"),
        (MOONHARE, "test", "needs at least one file"),
        (MOONHARE, "test a.lua --config a.yaml", "takes no options"),
        (MOONHARE, "new queue a", "exchange, policy or command"),
        (MOONHARE, "new policy ../a", "letters, digits"),
        (MOONHARE, "check --watch", "--watch is only for serve"),
        (MOONHARE, "check --port 1", "unknown option --port"),
        (MOONHARE, "check -xy", "unknown option -x"),
        (MOONHARE, "check a.yaml", "a file goes after --config"),
        (MOONHARE, "check --config", "--config needs a value"),
        (MOONHARE, "check --data-dir=", "--data-dir needs a value"),
        (MOONHARE, "check --data-dir --amqp=localhost:1", "--data-dir needs a value"),
        (MOONHARE, "check --config a --config b", "given twice"),
        (MOONHARE, "check --amqp 5672", "--amqp: '5672' is not HOST:PORT"),
        (MOONHARE, "check --http localhost:65536", "--http: the port"),
        (MOONHARE, "check --amqp ::1:5672", "needs brackets"),
        (MOONHARECTL, "", "a command is needed"),
        (MOONHARECTL, "restart", "unknown command 'restart'"),
        (MOONHARECTL, "reload now", "unexpected argument 'now'"),
        (MOONHARECTL, "--url a --data-dir b status", "not both"),
    ],
)
def test_mistakes_in_the_command_line(program, arguments, complaint, tmp_path):
    assert complaint in only_line(run(program, *arguments.split(), cwd=tmp_path), status=2)


def test_a_bad_configuration_stops_the_start_with_one_line(tmp_path):
    (tmp_path / "a.yaml").write_text("limit: {}\nlisten: 1\n")
    line = only_line(run(MOONHARE, "serve", "--config=a.yaml", *ANY_PORTS, cwd=tmp_path))
    assert "a.yaml:1: unknown key 'limit'" in line and "1 more" in line
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("flag", ["--amqp", "--http"])
def test_a_port_in_use(flag, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = only_line(run(MOONHARE, "serve", *ANY_PORTS, flag, address, cwd=tmp_path))
    assert f"cannot listen on {address}: Address already in use" in line


def test_a_second_broker_on_the_folder_is_refused_and_harms_nothing(serve):
    server = serve()
    line = only_line(run(MOONHARE, "serve", "--data-dir", server.data_dir, *ANY_PORTS))
    assert f"{server.data_dir}: another broker is using it" in line
    assert run(MOONHARECTL, "--data-dir", server.data_dir, "status").returncode == 0


def test_the_folder_and_its_socket_are_private(serve):
    server = serve()
    assert stat.S_IMODE(server.data_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.data_dir / "moonhare.sock").stat().st_mode) == 0o600
    server.stop()
    assert not (server.data_dir / "moonhare.sock").exists()


def test_a_file_in_the_place_of_the_socket_is_kept(tmp_path):
    (tmp_path / "moonhare.sock").write_text("mine")
    line = only_line(run(MOONHARE, "serve", "--data-dir", tmp_path, *ANY_PORTS))
    assert "moonhare.sock: another file has that name" in line
    assert (tmp_path / "moonhare.sock").read_text() == "mine"


def test_a_stale_socket_in_a_folder_with_a_long_path(tmp_path):
    with contextlib.closing(Server(tmp_path)) as server:
        server.data_dir = tmp_path / ("long" * 30) / ("path" * 30)
        status = (MOONHARECTL, "--data-dir", server.data_dir, "status")
        server.start()
        server.process.kill()
        server.process.wait()
        assert "no broker is running" in only_line(run(*status))
        server.start()
        assert run(*status).returncode == 0


def test_status_by_folder_and_by_url(serve):
    server = serve()
    server.broker.queue()
    for target in ([], ["--url", server.http_url], [f"--url={server.http_url}/"]):
        result = run(MOONHARECTL, *target, "status", cwd=server.folder)
        assert result.returncode == 0, result.stderr
        assert {"queues: 1", "alarms: none"} <= set(result.stdout.splitlines())


def test_a_wrong_password_in_the_url(serve):
    url = serve().http_url.replace("//", "//guest:secret@")
    line = only_line(run(MOONHARECTL, "--url", url, "status"))
    assert "401" in line and "secret" not in line


def test_reload_says_how_it_went(serve):
    server = serve()
    result = run(MOONHARECTL, "reload", cwd=server.folder)
    assert (result.returncode, result.stdout) == (0, "reloaded\n")
    server.write("moonhare.yaml", "\nlimits: 3\n")
    line = only_line(run(MOONHARECTL, "reload", cwd=server.folder))
    assert "reload failed" in line and "moonhare.yaml:2: limits must be" in line


def test_no_broker(tmp_path):
    assert "no broker is running" in only_line(run(MOONHARECTL, "--data-dir", tmp_path, "status"))
    with reserve_port("127.0.0.1") as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "no broker is running" in only_line(run(MOONHARECTL, "--url", url, "reload"))


def test_the_shipped_configuration_keeps_its_socket_where_moonharectl_looks():
    result = run(MOONHARE, "check", "--config", "conf/moonhare.yaml", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    folder = result.stdout.splitlines()[0].removeprefix("data_dir: ")
    assert (ROOT / folder).resolve() == ROOT / "data"

"""`make install`, `make deb`, and what the broker tells systemd."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import pytest

import server as server_module
from server import BUILD, ROOT, SANITIZED, Server, run
from wire import PATIENCE


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def make(*arguments):
    """With MAKE=true nothing is built again, which other tests would not survive."""
    environment = {"PATH": os.environ["PATH"]}
    build = f"BUILD={os.path.relpath(BUILD, ROOT)}"
    return output("make", "-C", ROOT, "MAKE=true", build, *arguments, env=environment)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/hare")
    assert all(name.startswith("opt/hare/") for name in files_in(stage))
    return stage / "opt/hare"


def test_the_installed_broker_runs_with_a_plugin_built_from_its_header(
    prefix, tmp_path, monkeypatch
):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = output("pkg-config", "--cflags", "moonhare", env=environment).split()
    source = prefix / "share/moonhare/plugins/examples/exact.c"
    output("cc", "-shared", "-fPIC", *flags, source, "-o", tmp_path / "exact.so")
    shutil.copy(prefix / "share/moonhare/examples/range.lua", tmp_path)
    config = (prefix / "etc/moonhare/moonhare.yaml").read_text()
    config = config.replace("# - geo.so", "- exact.so").replace("# - range.lua", "- range.lua")
    monkeypatch.setattr(server_module, "MOONHARE", prefix / "bin/moonhare")
    with contextlib.closing(Server(tmp_path, config)) as server:
        server.start()
        scripts = output(prefix / "bin/moonharectl", "scripts", cwd=tmp_path)
        assert "exact.so" in scripts and "range.lua" in scripts
        for kind in "x-exact", "x-consistent-hash", "x-rtopic":
            command = "declare", "exchange", kind, "--type", kind
            output(prefix / "bin/moonharectl", *command, cwd=tmp_path)


def test_installed_files_name_the_prefix_and_not_the_stage(prefix):
    unit = (prefix / "lib/systemd/system/moonhare.service").read_text()
    assert '"/opt/hare/bin/moonhare" serve --config "/opt/hare/etc/moonhare/moonhare.yaml"' in unit
    for name in files_in(prefix):
        text = (prefix / name).read_bytes()
        assert bytes(prefix) not in text, name
        assert not re.search(rb"@(PREFIX|SYSCONFDIR|VERSION|HELP|CANDIDATES)@", text), name


def test_new_points_at_the_installed_annotations(prefix, tmp_path):
    advice = output(prefix / "bin/moonhare", "new", "exchange", "mine", cwd=tmp_path)
    assert f'["{prefix.resolve()}/share/moonhare/lua"]' in advice


def test_the_manual_pages_have_the_help(prefix):
    pages = prefix / "share/man/man1"
    assert r"\-\-watch" in (pages / "moonhare.1").read_text()
    page = (pages / "moonharectl.1").read_text()
    assert r".SS \&set topic\-permissions" in page and r"\-\-correlation\-id ID" in page


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("moonhare re", "repair"),
        ("moonhare new ", "command exchange policy"),
        ("moonhare serve --w", "--watch"),
        ("moonhare match a --k", "--keys"),
        ("moonhare serve --config ", ""),
        ("moonharectl que", "queues"),
        ("moonharectl --data-dir here purge ", "queue"),
        ("moonharectl help purge q", "queue"),
        (
            "moonharectl publish events key --co",
            "--content-encoding --content-type --correlation-id",
        ),
        ("moonharectl publish --file ", ""),
    ],
)
def test_completion(prefix, line, expected):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _moonhare; echo "${COMPREPLY[@]}" """
    source = prefix / "share/bash-completion/completions/moonharectl"
    environment = {**os.environ, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    offered = output("bash", "-c", script, source, *line.split(" "), env=environment)
    assert sorted(offered.split()) == expected.split()


@pytest.mark.time_limit(180)
def test_a_changed_configuration_outlives_install_and_uninstall(tmp_path):
    places = f"DESTDIR={tmp_path}/a stage", "PREFIX=/usr"
    make("install", *places)
    config = tmp_path / "a stage/etc/moonhare/moonhare.yaml"
    config.write_text("# mine\n")
    make("install", *places)
    make("uninstall", *places)
    assert files_in(tmp_path) == {"a stage/etc/moonhare/moonhare.yaml"}
    assert config.read_text() == "# mine\n"


@pytest.mark.skipif(SANITIZED or not os.path.exists("/etc/debian_version"), reason="needs Debian")
@pytest.mark.time_limit(180)
def test_the_package(tmp_path):
    make("deb", f"DEBDIR={tmp_path}")
    (package,) = tmp_path.glob("moonhare_*.deb")
    root = tmp_path / "root"
    output("dpkg-deb", "--raw-extract", package, root)
    assert files_in(root) >= {
        "DEBIAN/postinst",
        "lib/systemd/system/moonhare.service",
        "usr/bin/moonharectl",
        "usr/include/moonhare/plugin.h",
        "usr/share/man/man1/moonhare.1.gz",
        "usr/share/moonhare/lua/moonhare.lua",
        "usr/share/pkgconfig/moonhare.pc",
        "usr/share/zsh/vendor-completions/_moonhare",
    }
    assert not (root / "var").exists(), "dpkg must not own the data"
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/moonhare/moonhare.yaml\n"
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libev4", "liblua5.4", "libcurl", "adduser"))
    version = output("dpkg-deb", "--field", package, "Version")
    assert output(root / "usr/bin/moonhare", "--version") == f"moonhare {version}"
    checked = run(
        root / "usr/bin/moonhare", "check", "--config", root / "etc/moonhare/moonhare.yaml"
    )
    assert checked.returncode == 0 and "/var/lib/moonhare" in checked.stdout


@pytest.mark.parametrize("is_abstract", [False, True])
def test_systemd_is_told_of_start_reloads_and_stop(serve, tmp_path_factory, is_abstract):
    path = str(tmp_path_factory.mktemp("n") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + path if is_abstract else path)
        systemd.settimeout(PATIENCE)

        def note():
            fields = dict(line.split("=", 1) for line in systemd.recv(4096).decode().split("\n"))
            return note() if "EXTEND_TIMEOUT_USEC" in fields else fields

        server = serve(environment={"NOTIFY_SOCKET": "@" + path if is_abstract else path})
        assert note() == {"READY": "1", "STATUS": "serving"}

        server.write("bad.lua", r"error('first\nMAINPID=1')")
        server.write("moonhare.yaml", "scripts: [bad.lua]")
        server.reload()
        assert note().keys() == {"RELOADING", "MONOTONIC_USEC"}
        failure = note()
        assert failure.keys() == {"READY", "STATUS"}
        assert re.search("reload failed: .*bad.lua:1: first", failure["STATUS"])

        server.reconfigure("")
        assert "RELOADING" in note()
        assert note() == {"READY": "1", "STATUS": "serving"}
        server.stop()
        assert "STOPPING" in note()

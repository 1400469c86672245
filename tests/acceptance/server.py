"""Runs the real `moonhare serve` in a folder of its own, on ports of its own."""

import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import time
import zlib
from pathlib import Path

import requests

from broker import Broker
from wire import PATIENCE, PROTOCOL_HEADER

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("MOONHARE_BUILD", "build")
MOONHARE, MOONHARECTL = BUILD / "moonhare", BUILD / "moonharectl"
SANITIZED = bool(os.environ.get("MOONHARE_SANITIZE"))

START_STOP_PATIENCE = 30  # seconds; a sanitized binary on a busy machine is slow at both
HTTP_PATIENCE = 30  # seconds
SANITIZER_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|: runtime error: ")
ANY_PORTS = ("--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")


def run(*command, cwd=None):
    result = subprocess.run(
        command, cwd=cwd, capture_output=True, errors="replace", timeout=START_STOP_PATIENCE
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def only_line(result, status=1):
    """All that a failed `run` has said."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def reserve_port(host):
    """A bound socket that never listens. The kernel hands its port to nobody else, but a server
    that sets SO_REUSEADDR can listen there, so parallel tests cannot race for a port."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    return holder


def address(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Server:
    """One broker process.

    config   the text of `folder`/moonhare.yaml
    files    {name: text or bytes}, written beside it
    rlimits  {resource.RLIMIT_...: (soft, hard)}
    host     where AMQP listens; HTTP is always on 127.0.0.1
    flags    further arguments of `moonhare serve`
    data_dir     in place of `folder`/data
    environment  {name: value}, added to ours
    """

    def __init__(
        self,
        folder,
        config="",
        files=None,
        rlimits=None,
        host="127.0.0.1",
        flags=(),
        data_dir=None,
        environment=None,
    ):
        self.folder = Path(folder)
        self.config_file = self.folder / "moonhare.yaml"
        self.data_dir = data_dir or self.folder / "data"
        self.host = host
        self.process = None
        self.environment = environment or {}
        self._log_file = self.folder / "stderr.log"
        self._rlimits, self._flags = rlimits or {}, flags
        self._broker = None
        self._port_holders = reserve_port(host), reserve_port("127.0.0.1")
        self.amqp_port, self.http_port = (held.getsockname()[1] for held in self._port_holders)
        self.url = f"amqp://guest:guest@{address(host, self.amqp_port)}/%2F"
        self.http_url = f"http://127.0.0.1:{self.http_port}"
        for name, content in {self.config_file.name: config, **(files or {})}.items():
            self.write(name, content)

    def write(self, name, content):
        """Creates or replaces a file beside the configuration, in one step."""
        path, draft = self.folder / name, self.folder / ".draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        return draft.replace(path)

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        """All that the broker has written since it last started."""
        return self._log_file.read_text(errors="replace")

    @property
    def broker(self):
        """A client of this server, connected on first use."""
        self._broker = self._broker or Broker(self.url)
        return self._broker

    def http(self, path, method="GET", auth=("guest", "guest"), **options):
        """One request on a connection of its own, past any proxy that the environment names."""
        with requests.Session() as session:
            session.trust_env = False
            url = self.http_url + path
            return session.request(method, url, auth=auth, timeout=HTTP_PATIENCE, **options)

    def http_socket(self):
        return socket.create_connection(("127.0.0.1", self.http_port), PATIENCE)

    def start(self):
        """Returns once the broker answers a protocol header."""
        self.launch()
        self.wait_until(self._answers, "an answer on the AMQP port", START_STOP_PATIENCE)

    def launch(self):
        options = {
            "--config": self.config_file,
            "--data-dir": self.data_dir,
            "--amqp": address(self.host, self.amqp_port),
            "--http": address("127.0.0.1", self.http_port),
        }
        arguments = [part for option in options.items() for part in option]
        with self._log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [MOONHARE, "serve", *arguments, *self._flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.environment},
                preexec_fn=self._apply_rlimits if self._rlimits else None,
            )

    def _apply_rlimits(self):
        for kind, limits in self._rlimits.items():
            resource.setrlimit(kind, limits)

    def _answers(self):
        with contextlib.suppress(ConnectionError):
            with socket.create_connection((self.host, self.amqp_port), START_STOP_PATIENCE) as peer:
                peer.sendall(PROTOCOL_HEADER)
                return bool(peer.recv(4096))
        return False

    def wait_until(self, probe, what, patience=PATIENCE):
        deadline = time.monotonic() + patience
        while not (found := probe()):
            assert self.running, f"the broker exited with {self.process.returncode}:\n{self.log}"
            assert time.monotonic() < deadline, f"waited in vain for {what}:\n{self.log}"
            time.sleep(0.005)
        return found

    def wait_for_log(self, pattern, start=0):
        """Waits for a whole line of `log[start:]` that matches; returns all of `log[start:]`."""
        self.wait_until(
            lambda: re.search(f"(?:{pattern}).*\n", self.log[start:]), f"/{pattern}/ in the log"
        )
        return self.log[start:]

    def reload(self):
        """Sends SIGHUP and waits for the verdict. Returns what was logged meanwhile."""
        start = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_log("reloaded|reload failed", start)

    def reconfigure(self, config):
        self.write(self.config_file.name, config)
        assert "reloaded" in self.reload(), self.log

    def resident_bytes(self, peak=False):
        """Resident memory now, or the most it has been."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)" if peak else r"VmRSS:\s+(\d+)", status)[1]) << 10

    @contextlib.contextmanager
    def memory_grows_less_than(self, limit):
        """Bounds the peak over the block. Sanitizers keep freed memory, so they are exempt."""
        before = self.resident_bytes()
        yield
        growth = self.resident_bytes(peak=True) - before
        assert SANITIZED or growth < limit, f"resident memory grew by {growth >> 20} MiB"

    def cpu_seconds(self):
        """The CPU time that the broker's threads have used."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        used = sum(int(path.read_text().split()[0]) for path in threads) / 1e9
        assert used > 0, "this kernel does not report CPU time"
        return used

    def cpu_seconds_during(self, seconds):
        """Sleeps, and returns the CPU time that the broker's threads used meanwhile."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return self.cpu_seconds() - before

    def wait_for_rest(self, cpu_seconds, during):
        """Waits for a stretch of `during` seconds in which it uses at most `cpu_seconds`."""
        self.wait_until(lambda: self.cpu_seconds_during(during) <= cpu_seconds, "rest", 30)

    @contextlib.contextmanager
    def frozen(self):
        """No thread of the broker runs during the block."""
        process = self.process
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def stop(self):
        """Sends SIGTERM. The broker must exit with 0 and without a sanitizer report."""
        if self._broker:
            self._broker.disconnect()
            self._broker = None
        if self.process is None:
            return
        process, self.process = self.process, None
        try:
            process.terminate()
            status = process.wait(START_STOP_PATIENCE)
        finally:
            process.kill()
            process.wait()
        assert status == 0, f"the broker exited with {status}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def expect_exit(self, status):
        """The broker ends without being asked to; a negative status is a signal."""
        assert self.process.wait(START_STOP_PATIENCE) == status, self.log
        assert not SANITIZER_REPORT.search(self.log), self.log
        self.process = None
        self.stop()

    def kill(self):
        self.process.kill()
        self.expect_exit(-signal.SIGKILL)

    def restart(self, ending="stop"):
        """`ending` is "stop" or "kill". Returns a client of the new process."""
        getattr(self, ending)()
        self.start()
        return self.broker

    def run(self, command):
        """Runs another `moonhare COMMAND` on this configuration and data folder, to its end."""
        options = ["--config", self.config_file, "--data-dir", self.data_dir]
        return run(MOONHARE, command, *options, *ANY_PORTS)

    def files(self, pattern="*"):
        return sorted(path for path in self.data_dir.glob(pattern) if path.is_file())

    def folder_bytes(self, pattern="*"):
        total = 0
        for path in self.files(pattern):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def snapshot(self):
        """Names, times and contents of all that is in the data folder."""
        return {
            path.name: (path.stat().st_mtime_ns, path.is_file() and zlib.crc32(path.read_bytes()))
            for path in self.data_dir.iterdir()
        }

    def wait_for_folder_below(self, size):
        self.wait_until(lambda: self.folder_bytes() < size, f"a folder below {size} bytes", 30)

    def close(self):
        """Stops the broker if need be, and gives up its ports."""
        try:
            self.stop()
        finally:
            for holder in self._port_holders:
                holder.close()

"""A real Celery worker, with results through rpc://."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from broker import eventually
from clients.celery_app import create_app

WORKER_PATIENCE = 30  # seconds; Celery is slow to start on a busy machine

pytestmark = pytest.mark.time_limit(3 * WORKER_PATIENCE)


class Cluster:
    """Workers that share one queue, and the application that sends them tasks."""

    def __init__(self, broker):
        self.broker, self.queue, self.workers = broker, broker.queue_name(), []
        broker.exchange_name(self.queue)
        broker.exchange_name(self.queue + ".pidbox")
        broker.exchange_name(f"reply.{self.queue}.pidbox")
        self.app = create_app(broker.url, self.queue)

    def start_worker(self):
        """Gossip, mingle, heartbeat events and remote control are all on, as by default."""
        name = self.broker.name() + "@localhost"
        command = ["-m", "celery", "-A", "celery_app", "worker", "-c", "1", "-n", name]
        self.workers.append(
            subprocess.Popen(
                [sys.executable, "-B", *command, "--loglevel", "warning"],
                cwd=Path(__file__).parent / "clients",
                env={**os.environ, "TEST_BROKER": self.broker.url, "TEST_QUEUE": self.queue},
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        )
        return name

    def kill_workers(self):
        while self.workers:
            worker = self.workers.pop()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # its own group: the pool goes with it
            worker.wait()

    def send(self, task, *arguments, **options):
        return self.app.send_task(task, arguments, **options)

    def close(self):
        self.kill_workers()
        self.app.close()


def result_of(task):
    return task.get(timeout=WORKER_PATIENCE)


@pytest.fixture
def cluster(broker):
    with contextlib.closing(Cluster(broker)) as instance:
        yield instance


def test_results_failures_retries_and_remote_control(cluster):
    name = cluster.start_worker()
    sums = [cluster.send("add", n, n) for n in range(50)]
    assert [result_of(task) for task in sums] == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        result_of(cluster.send("divide", 1, 0))
    assert result_of(cluster.send("succeed_on_retry", 2)) == 2
    assert cluster.app.control.ping([name], timeout=WORKER_PATIENCE) == [{name: {"ok": "pong"}}]
    cluster.workers[0].terminate()
    assert cluster.workers[0].wait(WORKER_PATIENCE) == 0
    assert cluster.broker.depth(cluster.queue) == 0


def test_waiting_countdown_tasks_do_not_starve_the_worker(cluster):
    """The worker holds them unacknowledged, and raises its prefetch of 1 to make up for each."""
    cluster.start_worker()
    for _ in range(5):
        cluster.send("add", 0, 0, countdown=600)
    assert result_of(cluster.send("add", 1, 2)) == 3
    assert result_of(cluster.send("add", 3, 4, countdown=0.2)) == 7
    cluster.kill_workers()
    eventually(lambda: cluster.broker.consumer_count(cluster.queue), 0)
    assert cluster.broker.depth(cluster.queue) >= 5


def test_a_late_acknowledged_task_outlives_its_worker(cluster, tmp_path):
    cluster.start_worker()
    marker = tmp_path / "started"
    task = cluster.send("hang_the_first_time", str(marker))
    while not marker.exists():
        assert cluster.workers[0].poll() is None
        time.sleep(0.02)
    cluster.kill_workers()
    cluster.start_worker()
    assert result_of(task) is True  # its redelivered flag

"""The fixtures: `broker` is a client of a shared server, `serve` starts a server of one's own."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("backlog", "broker", "wire")

from broker import TEST_LIMIT, Broker, time_limit  # noqa: E402
from server import Server  # noqa: E402

FOREIGN_URL = os.environ.get("AMQP_URL")
LOG_TAIL = 8000  # characters of the broker's log that are shown with a failure


def pytest_runtest_setup(item):
    if FOREIGN_URL and ("serve" in item.fixturenames or item.get_closest_marker("moonhare_only")):
        pytest.skip("needs Moonhare, and AMQP_URL names the broker")


@pytest.fixture(autouse=True)
def bounded_time(request):
    marker = request.node.get_closest_marker("time_limit")
    with time_limit(marker.args[0] if marker else TEST_LIMIT):
        yield


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with contextlib.closing(Server(tmp_path_factory.mktemp("shared"))) as server:
        yield server


@pytest.fixture
def amqp_url(shared_server):
    if FOREIGN_URL:
        yield FOREIGN_URL
        return
    if not shared_server.running:
        shared_server.start()
    start = len(shared_server.log)
    yield shared_server.url
    print(shared_server.log[start:][-LOG_TAIL:], end="")
    if not shared_server.running:
        shared_server.stop()  # blames this test for the crash; the next one gets a new server


@pytest.fixture
def broker(amqp_url):
    instance = Broker(amqp_url)
    yield instance
    instance.disconnect()
    with time_limit(TEST_LIMIT):
        instance.delete_created()


@pytest.fixture
def serve(tmp_path_factory):
    """serve(config, files, ...) takes the arguments of `Server` and returns it started."""

    def finish(server):
        try:
            server.close()
        finally:
            print(server.log[-LOG_TAIL:], end="")

    def start(*arguments, **options):
        server = Server(tmp_path_factory.mktemp("server"), *arguments, **options)
        servers.callback(finish, server)
        server.start()
        return server

    with contextlib.ExitStack() as servers:
        yield start

"""The fixtures: `broker` is a client of a shared server, `serve` starts a server of one's own,
and `api` is a client of the HTTP API."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite(
    "api_support", "backlog", "broker", "control", "definitions_support", "server", "wire"
)

from api_support import (  # noqa: E402
    FOREIGN_HTTP_URL,
    Api,
    User,
    Vhost,
    close_quietly,
    open_connection,
    path,
    unique,
)
from broker import TEST_LIMIT, Broker, time_limit  # noqa: E402
from control import Control  # noqa: E402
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


@pytest.fixture
def server(serve):
    """With the default configuration."""
    return serve()


@pytest.fixture
def ctl(server):
    return Control(server.folder)


@contextlib.contextmanager
def temporary_vhost(api):
    name = unique("api")
    api.put(path("vhosts", name))
    try:
        yield Vhost(api, name)
    finally:
        api.request("DELETE", path("vhosts", name))


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """An administrator's client of a server that the tests of the HTTP API share."""
    if FOREIGN_URL and not FOREIGN_HTTP_URL:
        pytest.skip("AMQP_URL names the broker, and HTTP_URL does not")
    if FOREIGN_URL:
        yield Api(FOREIGN_HTTP_URL, FOREIGN_URL)
        return
    with contextlib.closing(Server(tmp_path_factory.mktemp("api"))) as server:
        server.start()
        yield Api.of(server)


@pytest.fixture(scope="session")
def vhost(api):
    """Shared by most tests. Deleting it at the end removes whatever they declared."""
    with temporary_vhost(api) as shared:
        yield shared


@pytest.fixture(scope="module")
def module_vhost(api):
    with temporary_vhost(api) as own:
        yield own


@pytest.fixture
def own_vhost(api):
    with temporary_vhost(api) as own:
        yield own


@pytest.fixture
def discard(api):
    """discard(path) returns the path, and sends it a DELETE after the test."""
    paths = []

    def remember(where):
        paths.append(where)
        return where

    yield remember
    for where in reversed(paths):
        api.request("DELETE", where)


@pytest.fixture
def new_user(api, discard):
    def create(tags=""):
        user = User(unique("user"), unique("password"))
        api.put(discard(path("users", user.name)), {"password": user.password, "tags": tags})
        return user

    return create


@pytest.fixture
def connect():
    connections = []

    def opened(*args, **options):
        connections.append(open_connection(*args, **options))
        return connections[-1]

    yield opened
    for connection in connections:
        close_quietly(connection)


@pytest.fixture
def channel(vhost, connect):
    """A channel in confirm mode on the shared vhost."""
    confirming = connect(vhost).channel()
    confirming.confirm_delivery()
    return confirming

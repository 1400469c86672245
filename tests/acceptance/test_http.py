"""The HTTP API: its routes, who may use them, and its limits."""

import contextlib
import os
import resource
import select

import pytest
import requests

from broker import eventually, round_trip
from lua_scripts import CONFIG, policy
from server import MOONHARECTL, run

OVERVIEW = b"GET /api/overview HTTP/1.1\r\nHost: localhost\r\n"
RELOAD = b"POST /api/reload HTTP/1.1\r\nHost: localhost\r\n"
AS_GUEST = b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"


def first_answer(peer, request):
    """The start of the answer, or b"" if the broker hangs up."""
    with contextlib.suppress(ConnectionError):
        peer.sendall(request)
        return peer.recv(4096)
    return b""


def test_overview(serve):
    server = serve()
    broker = server.broker
    broker.exchange("topic")
    broker.queue()
    broker.consume(broker.queue())
    response = server.http("/api/overview/?")
    assert response.headers["Content-Type"] == "application/json"
    assert response.json()["product_name"] == "Moonhare"
    assert response.json()["rabbitmq_version"].startswith("4.")
    totals = {"connections": 1, "channels": 2, "exchanges": 8, "queues": 2, "consumers": 1}
    eventually(lambda: server.http("/api/overview").json()["object_totals"], totals)


@pytest.mark.parametrize(
    "limit, resource_name", [("memory: 2MiB", "memory"), ("disk_free: 500TiB", "disk")]
)
def test_the_alarm_check_follows_the_limits(serve, limit, resource_name):
    server = serve()
    assert server.http("/api/health/checks/alarms").json() == {"status": "ok"}
    uncommitted = server.broker.tx_channel()
    uncommitted.basic_publish("", server.broker.queue(), b"x" * (4 << 20))
    round_trip(uncommitted)
    server.write("moonhare.yaml", f"limits: {{{limit}}}")
    answer = server.http("/api/reload", "POST").json()
    assert (answer["status"], answer["needs_restart"]) == ("ok", [])
    response = server.http("/api/health/checks/alarms")
    assert (response.status_code, response.json()["status"]) == (503, "failed")
    assert [alarm["resource"] for alarm in response.json()["alarms"]] == [resource_name]
    said = run(MOONHARECTL, "status", cwd=server.folder).stdout
    assert f"alarms: the {resource_name} alarm" in said


def test_a_failed_reload_gives_its_reason_whatever_its_bytes(serve):
    server = serve(files={"a.lua": r'error("caf\xe9 \"\27[2J")'})
    server.write("moonhare.yaml", "scripts: [a.lua]")
    response = server.http("/api/reload", "POST")
    assert response.status_code == 400 and "a.lua:1: caf" in response.json()["reason"]
    said = run(MOONHARECTL, "reload", cwd=server.folder).stderr
    assert "a.lua:1: caf" in said and "\x1b" not in said


def test_other_paths_and_methods(serve):
    server = serve()
    for path in ("/nothing", "/api/overviews", "/api%2Foverview", "/api/overview%00"):
        response = server.http(path)
        assert (response.status_code, set(response.json())) == (404, {"error", "reason"})
    response = server.http("/api/reload")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")
    assert set(response.json()) == {"error", "reason"}
    assert server.http("/api/overview", "HEAD").status_code == 200


def test_a_password_is_needed(serve):
    server = serve()
    for auth in (None, ("guest", "wrong"), ("guest", ""), ("nobody", "guest")):
        response = server.http("/api/reload", "POST", auth)
        assert response.status_code == 401
        assert response.headers["WWW-Authenticate"].startswith("Basic")
    for header in ("Basic", "Basic !!!", "Basic Z3Vlc3Q=", "Bearer guest"):
        response = server.http("/api/reload", "POST", None, headers={"Authorization": header})
        assert response.status_code == 401
    assert "reloaded" not in server.log


def test_pages_of_other_sites_are_refused(serve):
    server = serve()
    for headers in (
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "site.example", "Origin": "http://site.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.site.example"},
        {"Host": "127.0.0.1.site.example:80"},
    ):
        assert server.http("/api/reload", "POST", headers=headers).status_code == 403, headers
    assert "reloaded" not in server.log
    for headers in (
        {"Origin": server.http_url, "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
        {"Host": "LocalHost:80"},
        {"Host": "[::1]:80"},
    ):
        assert server.http("/api/overview", headers=headers).status_code == 200, headers


def test_a_connection_serves_many_requests_and_idles_without_cpu(serve):
    server = serve()
    with server.http_socket() as peer:
        for _ in range(3):
            answer = first_answer(peer, OVERVIEW + AS_GUEST + b"\r\n")
            while not answer.endswith(b"}}"):
                answer += peer.recv(4096) or pytest.fail("the broker hung up")
            assert answer.startswith(b"HTTP/1.1 200")
        assert server.cpu_seconds_during(0.5) < 0.01


def test_oversize_requests(serve):
    server = serve()
    chunks = b"Transfer-Encoding: chunked\r\n\r\n" + b"10000\r\n%s\r\n" % (b"x" * 0x10000) * 17
    for rest, statuses in (
        (b"Content-Length: 1048577\r\n\r\n", [b"413"]),
        (b"X-Long: " + b"x" * 40000 + b"\r\n\r\n", [b"431", b""]),
        (chunks + b"0\r\n\r\n", [b""]),
    ):
        with server.http_socket() as peer:
            assert first_answer(peer, RELOAD + AS_GUEST + rest)[9:12] in statuses
    assert "reloaded" not in server.log
    assert server.http("/api/reload", "POST", data=b"x" * (1 << 20)).status_code == 200


def test_a_request_that_trickles_is_cut_off(serve):
    server = serve("limits: {handshake_timeout: 1s}")
    with server.http_socket() as peer, contextlib.suppress(ConnectionError):
        peer.sendall(OVERVIEW + b"X-Slow: ")
        while not select.select([peer], [], [], 0.05)[0]:
            peer.sendall(b"x")
        assert peer.recv(4096) == b""
    assert server.http("/api/overview").status_code == 200


def test_a_crowd_on_tcp_does_not_lock_out_moonharectl(serve):
    server = serve("limits: {handshake_timeout: 1m}")
    with contextlib.ExitStack() as crowd:
        for _ in range(256):
            crowd.enter_context(server.http_socket())
        with server.http_socket() as late:
            assert first_answer(late, OVERVIEW + b"\r\n") == b""
        assert run(MOONHARECTL, "status", cwd=server.folder).returncode == 0

    def is_served():
        with server.http_socket() as peer:
            return first_answer(peer, OVERVIEW + AS_GUEST + b"\r\n").startswith(b"HTTP/1.1 200")

    eventually(is_served, True)


def test_running_out_of_descriptors_does_not_spin(serve):
    server = serve(rlimits={resource.RLIMIT_NOFILE: (40, 40)})
    with contextlib.ExitStack() as crowd:
        for _ in range(60):
            crowd.enter_context(server.http_socket())
        server.wait_for_log("too many open files")
        assert server.cpu_seconds_during(0.5) < 0.05
    eventually(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) < 25, True)
    assert server.http("/api/overview").status_code == 200


def test_a_page_that_asks_for_the_password_itself_gets_no_challenge(serve):
    headers = {"X-Requested-With": "XMLHttpRequest"}
    response = serve().http("/api/whoami", auth=("guest", "wrong"), headers=headers)
    assert response.status_code == 401 and "WWW-Authenticate" not in response.headers


def test_guessers_wait_and_leave_room_for_others(serve):
    server = serve()
    assert server.http("/api/whoami").status_code == 200
    guess = OVERVIEW + b"Authorization: Basic Z3Vlc3Q6eA==\r\n\r\n"
    with contextlib.ExitStack() as crowd:
        for _ in range(3):
            assert first_answer(crowd.enter_context(server.http_socket()), guess)[9:12] == b"401"
        answers = []
        for _ in range(300):
            peer = crowd.enter_context(server.http_socket())
            peer.sendall(guess)
            assert server.http("/api/whoami").status_code == 200
            if select.select([peer], [], [], 0)[0]:
                answers.append(peer.recv(4096)[9:12])
        assert set(answers) - {b"401"} == {b"429"}
        assert len(answers) < 300 - 60
        server.stop()


def test_bodies_at_their_limits_and_just_past_them(serve):
    server = serve()

    def put(text):
        response = server.http("/api/vhosts/v", "PUT", data=text)
        return response.json()["reason"] if response.status_code == 400 else response.status_code

    assert put(b"\xef\xbb\xbf{}\r\n") == 201
    assert put(b"{}".ljust(1 << 20)) == 204
    assert put(iter([b'{"descrip', b'tion": "[[\\""}'])) == 204
    assert put(b'{"a":' + b"[" * 255 + b"]" * 255 + b"}") == 204
    assert "256 deep" in put(b'{"a":' + b"[" * 256 + b"]" * 256 + b"}")
    assert put(b'{"a":[' + b"0," * 99_998 + b"0]}") == 204
    assert "100000 values" in put(b'{"a":[' + b"0," * 99_999 + b"0]}")
    assert "line 2" in put(b"{\n," + b" " * 100_000)
    assert "object" in put(b"[]")


def test_large_bodies_need_a_login_and_are_bounded_in_sum(serve):
    server = serve()
    start = b"POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"

    def announce(peer, size, login=AS_GUEST):
        return first_answer(peer, start + login + b"Content-Length: %d\r\n\r\n" % size)[9:12]

    with contextlib.ExitStack() as crowd:
        peers = [crowd.enter_context(server.http_socket()) for _ in range(7)]
        assert announce(peers.pop(), 256 << 20, b"") == b"401"
        assert announce(peers.pop(), (256 << 20) + 1) == b"413"
        assert [announce(peer, 256 << 20) for peer in peers] == [b"100"] * 4 + [b"503"]
        assert server.http("/api/vhosts/v", "PUT", json={}).status_code == 201
    large = b"{}".ljust(2 << 20)

    def is_taken():
        with contextlib.suppress(requests.ConnectionError):
            return server.http("/api/definitions", "POST", data=large).status_code == 204

    eventually(is_taken, True)


def test_users_but_guest_come_in_under_the_name_of_a_proxy_on_this_machine(serve):
    server = serve()
    server.http("/api/users/ann", "PUT", json={"password": "secret", "tags": "management"})
    proxied = {"Host": "mq.example", "Origin": "https://mq.example"}

    def status(path, auth, method="GET"):
        return server.http(path, method, auth, headers=proxied).status_code

    assert status("/", None) == 200
    assert status("/api/session", ("ann", "secret"), "POST") == 204
    assert status("/api/whoami", ("ann", "wrong")) == status("/api/whoami", None) == 401
    assert status("/api/whoami", ("guest", "guest")) == status("/api/whoami", ("guest", "")) == 403
    assert status("/metrics", None) == status("/metrics/", None) == 403


def test_hooks_see_the_address_of_the_client(serve):
    hooks = """
        for _, event in ipairs {"queue.declare", "queue.bind", "basic.publish"} do
          p:on(event, function(_, client) moonhare.refuse("from %s", client.address) end)
        end"""
    server = serve()
    server.http("/api/queues/%2F/q", "PUT")
    server.write("a.lua", policy(hooks)["a.lua"])
    server.reconfigure(CONFIG)
    message = {"routing_key": "q", "payload": "", "payload_encoding": "string", "properties": {}}
    for method, path, body in (
        ("PUT", "/api/queues/%2F/other", {}),
        ("POST", "/api/bindings/%2F/e/amq.topic/q/q", {}),
        ("POST", "/api/exchanges/%2F/amq.default/publish", message),
    ):
        assert "from 127.0.0.1:" in server.http(path, method, json=body).json()["reason"]

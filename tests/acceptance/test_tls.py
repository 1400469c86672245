"""AMQP and HTTP through TLS behave as they do without, and handshakes follow the rules."""

import base64
import contextlib
import random
import resource
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pika
import pytest
from pika.spec import Basic, Connection

from backlog import MIB, Publisher, expect_numbers, fill, receive
from broker import eventually
from tls_support import TlsServer, files_of, server_certificate, tls_config
from wire import HEARTBEAT, PATIENCE, PROTOCOL_HEADER, Wire, frame, publish_frames

both_versions = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])


@pytest.fixture
def start(serve):
    def start_one(tls="", rest="", **options):
        server = serve(tls_config(tls, rest), files_of(server_certificate(**options)))
        return started.enter_context(TlsServer(server))

    with contextlib.ExitStack() as started:
        yield start_one


@both_versions
@pytest.mark.parametrize("bits", [0, 2048], ids=["ec", "rsa"])
def test_both_ports_speak_each_version_and_prefer_aes_gcm(start, version, bits):
    tls = start(bits=bits)
    for port in tls.amqps_port, tls.https_port:
        with tls.socket(port, tls.context(version=version)) as peer:
            assert peer.version() == version.name.replace("_", ".")
            assert "AES128GCM" in peer.cipher()[0].replace("-", "").replace("_", "")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("rule", "version"),
    [("", ssl.TLSVersion.TLSv1_1), ("min_version: 1.3", ssl.TLSVersion.TLSv1_2)],
)
def test_older_versions_are_refused(start, rule, version):
    tls = start(rule)
    context = tls.context(version=version)
    context.set_ciphers("ALL:@SECLEVEL=0")
    for port, service in (tls.amqps_port, "AMQP"), (tls.https_port, "HTTP"):
        with pytest.raises(ssl.SSLError, match="ALERT"):
            tls.socket(port, context)
        tls.server.wait_for_log(f"TLS handshake for {service} failed peer=.127.0.0.1")


@both_versions
@pytest.mark.parametrize("memory", ["512MiB", "8MiB"], ids=["large reads", "frugal reads"])
def test_bodies_of_any_size_arrive_whole(start, version, memory):
    broker = start(rest=f"limits: {{memory: {memory}}}").broker(version=version)
    queue, chance = broker.queue(), random.Random(1)
    sizes = [0, 1, *range(16330, 16390, 7), 65536, 131064, 131065, 5 * MIB, 3]
    bodies = [chance.randbytes(size) for size in sizes]
    wire = broker.wire()
    wire.consume(1, queue, no_ack=True)
    for body in bodies:
        broker.publish("", queue, body)
        assert wire.expect(1, Basic.Deliver).body == body


def test_records_may_arrive_in_any_pieces(start):
    tls = start()
    queue, chance = tls.server.broker.queue(), random.Random(2)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = tls.context().wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")

    class Dribbler:
        def __init__(self, plain):
            self.plain, self.settimeout = plain, plain.settimeout

        def run(self, step, *arguments):
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return step(*arguments)
                self.flush()
                incoming.write(self.plain.recv(1 << 16))

        def flush(self):
            while piece := outgoing.read(chance.choice([1, 4, 5, 100, 16000, 17000])):
                self.plain.sendall(piece)
                time.sleep(0.0005)

        def sendall(self, data):
            session.write(data)
            self.flush()

        def recv(self, size):
            return self.run(session.read, size)

    wire = Wire(pika.ConnectionParameters("127.0.0.1", tls.amqps_port))
    with wire.socket:
        wire.socket = Dribbler(wire.socket)
        wire.socket.run(session.do_handshake)
        wire.handshake()
        wire.open_channel(1)
        bodies = [chance.randbytes(size) for size in (10, 120000, 40000, 10)]
        wire.publish_all(1, queue, bodies, chunk=131000)
        assert [message.data for message in tls.server.broker.drain(queue)] == bodies

        # The last message and the end of TLS come in one piece, and the socket stays open.
        session.write(b"".join(publish_frames(1, "", queue, b"last")))
        with contextlib.suppress(ssl.SSLWantReadError):
            session.unwrap()
        wire.socket.plain.sendall(outgoing.read())
        port = wire.socket.plain.getsockname()[1]
        tls.server.wait_for_log(f":{port}\\b.*hung up without closing")
        assert tls.server.broker.contents(queue) == ["last"]


def test_consumer_that_does_not_read_holds_back_only_itself(start):
    tls = start()
    broker, count, size = tls.broker(), 600, 50000
    queue = broker.queue()
    fill(broker, queue, range(count), size, persistent=False)
    wire = broker.wire()
    wire.consume(1, queue, no_ack=True)
    tls.server.wait_for_rest(0.01, during=0.2)
    assert broker.depth(queue) > 0
    assert receive(wire, count, size, ack=False) == [(number, False) for number in range(count)]


def test_blocked_publisher_goes_on_with_what_was_decrypted(start):
    tls = start()
    publisher = Publisher(tls.broker())
    tls.server.reconfigure(tls_config(rest="limits: {disk_free: 500TiB}"))
    for _ in range(20):
        publisher.publish(size=1000)
    publisher.read_until(lambda: publisher.blocked)
    tls.server.reconfigure(tls_config())
    publisher.expect_release()
    expect_numbers(tls.server.broker, publisher.queue, range(20))


def test_confirmed_messages_survive_a_kill(start):
    tls = start()
    broker = tls.broker()
    queue = broker.queue(durable=True)
    fill(broker, queue, range(3000), 1000)
    tls.server.restart("kill")
    with TlsServer(tls.server) as restarted:
        expect_numbers(restarted.broker(), queue, range(3000), 1000)


def test_heartbeats_go_both_ways_and_silence_ends_the_connection(start):
    tls = start()
    broker = tls.broker()
    silent, lively = broker.wire(heartbeat=1), broker.wire(heartbeat=1)
    while "missed heartbeats" not in tls.server.log:
        assert lively.read_frame() == (HEARTBEAT, 0, b"")
        lively.write(frame(HEARTBEAT, 0))
    assert silent.read_to_end().startswith(frame(HEARTBEAT, 0))
    lively.round_trip(1)


@both_versions
def test_stop_says_why_and_ends_tls_in_order(start, version):
    tls = start()
    wire = tls.wire(version=version)
    wire.socket.suppress_ragged_eofs = False
    wire.handshake()
    with socket.create_connection(("127.0.0.1", tls.amqps_port)), tls.socket(tls.https_port):
        tls.server.process.terminate()
        wire.expect_close(0, 320)
        wire.send(0, Connection.CloseOk())
        assert wire.read_to_end() == b""
        tls.server.expect_exit(0)


def test_damaged_record_ends_only_its_connection(start):
    tls = start()
    broker = tls.broker()
    wire = broker.wire()
    socket.socket.sendall(wire.socket, b"\x17\x03\x03\x00\x20" + bytes(32))
    tls.server.wait_for_log("connection closed .*Decryption has failed")
    assert broker.depth(broker.queue()) == 0


@contextlib.contextmanager
def openssl_client(tls, version, command, echo):
    """`openssl s_client`, after it has carried out one of its commands."""
    arguments = ["openssl", "s_client", version, "-connect", f"127.0.0.1:{tls.amqps_port}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(arguments, bufsize=0, **pipes) as client:

        def exchange(said, wanted):
            client.stdin.write(said)
            heard = b""
            while wanted not in heard:
                assert (more := client.stdout.read(4096)), heard
                heard += more

        try:
            exchange(command, echo)
            yield exchange
        finally:
            client.kill()


def test_keys_can_be_updated_but_not_renegotiated(start):
    tls = start()
    with openssl_client(tls, "-tls1_3", b"K\n", b"KEYUPDATE") as exchange:
        exchange(PROTOCOL_HEADER, b"AMQPLAIN")
    with openssl_client(tls, "-tls1_2", b"R\n", b"RENEGOTIATING"):
        tls.server.wait_for_log("renegotiation is not supported")


def test_client_on_the_wrong_kind_of_port_is_logged_as_such(start):
    tls = start()
    for port, greeting, service in [
        (tls.amqps_port, PROTOCOL_HEADER, "AMQP"),
        (tls.https_port, b"GET / HTTP/1.1\r\n\r\n", "HTTP"),
    ]:
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as peer:
            peer.sendall(greeting)
            assert peer.recv(100) == b""
        tls.server.wait_for_log(f"for {service} failed .*speaks without TLS")
    with pytest.raises(OSError):
        tls.socket(tls.server.amqp_port)
    tls.server.wait_for_log("speaks TLS, but this port is for plain AMQP")


def test_handshake_timeout_covers_tls_and_amqp(start):
    tls = start(rest="limits: {handshake_timeout: 2s}")
    with socket.create_connection(("127.0.0.1", tls.amqps_port), PATIENCE) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        wire = tls.wire()
        wire.start()
        assert wire.read_to_end() == stalled.recv(100) == b""
    tls.server.wait_for_log("TLS handshake for AMQP failed .*timed out")


def test_crowd_of_handshakes_is_served_beside_traffic(start):
    tls = start(bits=2048)
    broker = tls.broker()
    context = tls.context(version=ssl.TLSVersion.TLSv1_2)  # whose hello always costs a signature
    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="127.0.0.1").do_handshake()
    hello, queue = hello.read(), broker.queue()
    with contextlib.ExitStack() as stack:
        address = "127.0.0.1", tls.amqps_port
        crowd = [stack.enter_context(socket.create_connection(address, 15)) for _ in range(100)]
        for peer in crowd:
            peer.sendall(hello)
        broker.fill(queue, "a", "b")
        assert {peer.recv(1) for peer in crowd} == {b"\x16"}
    assert broker.contents(queue) == ["a", "b"]


def test_https_carries_large_requests_and_answers(start):
    tls = start()
    queue, body = tls.server.broker.queue(), random.Random(3).randbytes(3 * MIB)
    payload = base64.b64encode(body).decode()
    message = {"routing_key": queue, "properties": {}, "payload_encoding": "base64"}
    path = "/api/exchanges/%2F/amq.default/publish"
    assert tls.https("POST", path, json={**message, "payload": payload}).json() == {"routed": True}
    wanted = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "base64"}
    [got] = tls.https("POST", f"/api/queues/%2F/{queue}/get", json=wanted).json()
    assert base64.b64decode(got["payload"]) == body


def test_https_connections_leave_no_descriptor_behind(start):
    tls = start()

    def descriptors():
        paths = Path(f"/proc/{tls.server.pid}/fd").iterdir()
        return sum(path.is_socket() for path in paths)

    tls.server.wait_for_log("closed before it opened")
    tls.server.broker.queue()  # by now the socket of that line is closed
    before = descriptors()
    assert tls.https("GET", "/api/overview").status_code == 200
    with tls.socket(tls.https_port) as peer:
        peer.sendall(b"GET /api/overview HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        assert peer.makefile("rb").read().startswith(b"HTTP/1.1 401")
    with tls.socket(tls.https_port) as peer:
        peer.sendall(b"GET /api/over")
    eventually(descriptors, before)


def test_https_crowd_leaves_descriptors_for_a_reload(serve):
    limits = {resource.RLIMIT_NOFILE: (100, 100)}
    with TlsServer(serve(tls_config(), files_of(server_certificate()), limits)) as tls:
        context, address = tls.context(), ("127.0.0.1", tls.https_port)
        for peer in [socket.create_connection(address, PATIENCE) for _ in range(45)]:
            tls.enter_context(context.wrap_socket(peer, server_hostname="127.0.0.1"))
        tls.server.wait_for_log("HTTPS connection was refused: Too many open files")
        assert "reloaded" in tls.server.reload()


def test_an_https_answer_waits_longer_for_its_reader_than_a_handshake_would(start):
    tls = start(rest="limits: {handshake_timeout: 1s}")
    queue = tls.server.broker.queue(durable=True)
    tls.server.broker.wire().publish_all(1, queue, [b"x" * MIB] * 12)
    answer = tls.https("GET", f"/api/queues/%2F/{queue}/messages?count=12", stream=True)
    time.sleep(1.5)
    assert len(answer.json()) == 12

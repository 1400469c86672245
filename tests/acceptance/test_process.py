"""The broker as a process: where it listens, how it idles and how it stops."""

import contextlib

import pytest
from pika.spec import Basic, Connection

from broker import Broker
from server import START_STOP_PATIENCE, reserve_port
from wire import method_frame, numbered

QOS_OK = method_frame(1, Basic.QosOk())


def has_ipv6():
    with contextlib.suppress(OSError), reserve_port("::1"):
        return True
    return False


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")


@needs_ipv6
def test_ipv6(serve):
    serve(host="::1").broker.expect_service()


@needs_ipv6
def test_guest_may_come_from_an_ipv4_mapped_loopback_address(serve):
    server = serve(host="::ffff:127.0.0.1")
    client = Broker(f"amqp://guest:guest@127.0.0.1:{server.amqp_port}/%2F")
    client.expect_service()
    client.disconnect()


def test_an_idle_broker_uses_no_cpu(serve):
    server = serve()
    broker = server.broker
    broker.expect_service()
    broker.fill(broker.queue(message_ttl=600_000, expires=600_000), "waiting")
    for _ in range(50):
        broker.holder(heartbeat=60)
    server.wait_for_rest(0.01, during=2)


@pytest.mark.parametrize("busy_poll", ["auto", "off"])
def test_the_broker_sleeps_again_after_quick_round_trips(serve, busy_poll):
    server = serve(f"limits: {{busy_poll: {busy_poll}}}")
    wire = server.broker.wire()
    request = method_frame(1, Basic.Qos())
    for _ in range(3000):
        wire.socket.sendall(request)
        assert wire.socket.recv(100) == QOS_OK
    assert server.cpu_seconds_during(0.5) < 0.01


def test_sigterm_tells_clients_why_they_are_closed(serve):
    server = serve()
    polite, mute = (server.broker.holder()[0] for _ in range(2))
    server.process.terminate()
    polite.expect_close(0, 320)
    with contextlib.suppress(ConnectionError):
        polite.send(0, Connection.CloseOk())
    mute.expect_close(0, 320)
    assert polite.read_to_end() == mute.read_to_end() == b""
    assert server.process.wait(START_STOP_PATIENCE) == 0


def test_sigterm_waits_for_no_stuck_client(serve):
    server = serve()
    broker = server.broker
    queue, stuck, halfway = broker.queue(), broker.wire(), broker.wire()
    stuck.consume(1, queue)
    broker.wire().publish_all(1, queue, numbered(24, 1 << 20), chunk=100_000)
    halfway.send(1, Basic.Publish(routing_key=queue))
    broker.socket().start()
    server.process.terminate()
    assert server.process.wait(START_STOP_PATIENCE) == 0


def test_the_ports_can_be_taken_again_at_once(serve):
    server = serve()
    server.broker.expect_service()
    server.process.terminate()
    server.process.wait(START_STOP_PATIENCE)
    server.stop()
    server.start()
    server.broker.expect_service()

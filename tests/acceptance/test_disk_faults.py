"""What waits for the disk and what does not, seen by holding up or failing the broker's calls."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from pika.spec import Basic, Confirm, Exchange, Queue, Tx

from api_support import Api, Vhost
from backlog import KIB, MIB, PERSISTENT, Publisher, expect_numbers, fill, numbers_in, receive
from broker import eventually
from wire import method_frame, publish_frames

SILENCE = 0.1  # seconds


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("library") / "disk_faults.so"
    source = Path(__file__).with_name("disk_faults.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", built], check=True)
    return built


@pytest.fixture
def server(serve, library, tmp_path):
    environment = {
        "LD_PRELOAD": str(library),
        "DISK_FAULTS": str(tmp_path),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    return serve(environment=environment)


@pytest.fixture
def fault(tmp_path):
    """`with fault("hold-sync-journal") as is_held`; disk_faults.c has the names."""

    @contextlib.contextmanager
    def inject(name):
        (tmp_path / name).touch()
        try:
            yield (tmp_path / "held").exists
        finally:
            (tmp_path / name).unlink()

    return inject


def message(queue, properties=PERSISTENT):
    return b"".join(publish_frames(1, "", queue, b"<0>", properties))


def request(method):
    return method_frame(1, method)


# What is sent, and the answer that has to wait. Channel 1 is in the mode that the answer needs.
PROMISES = {
    "confirm": (message("q"), Basic.Ack),
    "quorum confirm": (message("quorum", b"\0\0"), Basic.Ack),
    "commit": (message("q") + request(Tx.Commit()), Tx.CommitOk),
    "commit of an ack": (request(Basic.Ack(1)) + request(Tx.Commit()), Tx.CommitOk),
    "queue": (request(Queue.Declare(queue="new", durable=True)), Queue.DeclareOk),
    "exchange": (
        request(Exchange.Declare(exchange="new", type="topic", durable=True)),
        Exchange.DeclareOk,
    ),
    "bind": (request(Queue.Bind(queue="q", exchange="e", routing_key="new")), Queue.BindOk),
    "exchange bind": (request(Exchange.Bind(destination="e", source="amq.topic")), Exchange.BindOk),
    "unbind": (request(Queue.Unbind(queue="q", exchange="e", routing_key="k")), Queue.UnbindOk),
    "purge": (request(Queue.Purge(queue="q")), Queue.PurgeOk),
    "queue delete": (request(Queue.Delete(queue="q")), Queue.DeleteOk),
    "exchange delete": (request(Exchange.Delete(exchange="e")), Exchange.DeleteOk),
    "delivery": (request(Basic.Get(queue="q")), Basic.GetOk),
}


def prepare(broker, answer):
    broker.bound_queue(broker.exchange("direct", "e", durable=True), "k", name="q", durable=True)
    broker.queue("quorum", queue_type="quorum")
    broker.fill("q", "a", "b", delivery_mode=2)
    wire = broker.wire()
    wire.call(1, Basic.Get(queue="q"), Basic.GetOk)
    if answer is Basic.Ack:
        wire.call(1, Confirm.Select(), Confirm.SelectOk)
    if answer is Tx.CommitOk:
        wire.call(1, Tx.Select(), Tx.SelectOk)
    return wire


def expect_nothing(wire):
    with pytest.raises(TimeoutError):
        wire.read(SILENCE)


@pytest.mark.parametrize("case", PROMISES)
def test_no_answer_before_its_sync(server, fault, case):
    data, answer = PROMISES[case]
    wire = prepare(server.broker, answer)
    with fault("hold-sync-journal") as is_held:
        wire.write(data)
        eventually(is_held, True)
        expect_nothing(wire)
    wire.expect(1, answer)


@pytest.mark.parametrize(
    "case", ["queue", "exchange", "bind", "unbind", "purge", "queue delete", "exchange delete"]
)
def test_a_second_client_that_asks_the_same_waits_for_the_same_sync(server, fault, case):
    data, answer = PROMISES[case]
    first, second = prepare(server.broker, answer), server.broker.wire()
    with fault("hold-sync-journal") as is_held:
        first.write(data)
        eventually(is_held, True)
        expect_nothing(first)
        second.write(data)
        expect_nothing(second)
    first.expect(1, answer)
    second.expect(1, answer)


def test_a_stuck_sync_holds_up_nothing_that_is_not_kept(server, fault):
    broker = server.broker
    wire, other = prepare(broker, Basic.Ack), broker.queue(durable=True)
    with fault("hold-sync-journal") as is_held:
        wire.write(message("q"))
        eventually(is_held, True)
        broker.expect_service()
        broker.fill(other, "transient")
        broker.expect(other, "transient")
        transient = broker.bound_queue("e", "transient")
        broker.publish("e", "transient", "persistent", delivery_mode=2)
        broker.expect(transient, "persistent")
        expect_nothing(wire)
    wire.expect(1, Basic.Ack)


@pytest.mark.parametrize(
    "name, properties",
    [("hold-sync-journal", PERSISTENT), ("hold-write-segment", b"\0\0")],
    ids=["journal", "segment"],
)
def test_a_publisher_that_outruns_the_disk_is_read_more_slowly(server, fault, name, properties):
    broker = server.broker
    queue, wire = broker.queue(durable=True), broker.wire()
    data = b"".join(publish_frames(1, "", queue, bytes(KIB), properties))
    with fault(name), server.memory_grows_less_than(32 * MIB):
        sent = wire.flood(data, 200 * MIB)
        assert sent < 200 * MIB
        broker.wire().round_trip(1)
    eventually(lambda: broker.depth(queue), sent // len(data))


def test_a_stuck_read_holds_up_only_its_queue(server, fault):
    fill(server.broker, server.broker.queue("cold", durable=True), range(1000))
    broker = server.restart()
    consumer = broker.wire()
    with fault("hold-read-segment") as is_held:
        consumer.consume(1, "cold")
        eventually(is_held, True)
        broker.expect_service()
        warm = broker.queue(durable=True)
        broker.fill(warm, "m", delivery_mode=2)
        broker.expect(warm, "m")
        expect_nothing(consumer)
    assert [number for number, _ in receive(consumer, 1000)] == list(range(1000))


def test_a_stuck_checkpoint_holds_up_nobody(server, fault):
    server.stop()
    with fault("hold-sync-checkpoint") as is_held:
        server.start()
        fill(server.broker, server.broker.queue("q", durable=True), range(100))
        eventually(is_held, True)
        fill(server.broker, "q", range(100, 200))
        server.kill()
    expect_numbers(server.restart(), "q", range(200))


@pytest.mark.parametrize("call", ["sync", "write"])
@pytest.mark.parametrize("case", ["confirm", "commit", "queue"])
def test_a_failure_of_the_journal_answers_nothing_and_stops_the_broker(server, fault, case, call):
    data, answer = PROMISES[case]
    wire = prepare(server.broker, answer)
    with fault(f"fail-{call}-journal"):
        with fault(f"hold-{call}-journal"):
            wire.write(data)
            expect_nothing(wire)
        assert wire.read_to_end() == b""
        server.expect_exit(1)
    assert f"cannot {call} {server.data_dir}/journal-" in server.log
    assert server.restart().contents("q")[:2] == ["a*", "b"]


@pytest.mark.parametrize(
    "name", ["sync-segment", "write-segment", "sync-checkpoint", "write-checkpoint", "sync-data"]
)
def test_a_failure_in_the_background_stops_the_broker_and_loses_nothing(server, fault, name):
    publisher = Publisher(server.broker)
    with fault(f"fail-{name}"):
        with pytest.raises((EOFError, ConnectionError)):
            publisher.publish_confirmed(1000, size=256 * KIB)
        server.expect_exit(1)
    assert "Input/output error; stopping" in server.log
    kept = numbers_in(server.restart(), publisher.queue)
    assert kept in (list(range(publisher.confirmed)), list(range(publisher.confirmed + 1)))


def test_a_read_that_failed_is_tried_again(server, fault):
    fill(server.broker, server.broker.queue("q", durable=True), range(100))
    consumer = server.restart().wire()
    with fault("fail-read-segment"):
        consumer.consume(1, "q")
        server.wait_for_log(r"cannot read .*/segment-\d+ at offset 0: Input/output error")
    assert [number for number, _ in receive(consumer, 100)] == list(range(100))


def test_a_compaction_that_lacked_memory_is_tried_again(server, fault):
    fill(server.broker, server.broker.queue("small", durable=True), range(10))
    fill(server.broker, server.broker.queue("large", durable=True), range(2000), KIB)
    broker = server.restart()
    with fault("starve-read-segment") as has_tried:
        broker.wire().call(1, Queue.Delete(queue="large"), Queue.DeleteOk)
        eventually(has_tried, True)
    server.wait_until(lambda: server.folder_bytes("segment-*") < MIB, "a compaction")
    expect_numbers(broker, "small", range(10))


def test_a_file_system_without_a_size_or_direct_writes(server, fault):
    with fault("odd-file-system"):
        broker = server.restart()
        fill(broker, broker.queue("q", durable=True), range(100))
        expect_numbers(server.restart("kill"), "q", range(100))


def test_a_long_recovery_logs_its_progress(server, fault):
    server.broker.fill(server.broker.queue("q", durable=True), *"abcdefghij", delivery_mode=2)
    with fault("slow-read-journal"):
        assert server.restart("kill").depth("q") == 10
    assert "% done" in server.log


def test_the_time_of_a_recovery_does_not_count_as_a_queue_being_unused(server, fault):
    broker = server.broker
    broker.wire().consume(1, broker.queue("q", durable=True, expires=2000))
    broker.fill("q", *map(str, range(15)), delivery_mode=2)  # each batch is read twice, slowly
    with fault("slow-read-journal"):
        assert server.restart("kill").depth("q") == 15


@pytest.mark.parametrize("backlog", [0, 20_000], ids=["in memory", "on disk"])
def test_a_commit_covers_the_dead_lettering_of_what_it_rejects(server, backlog):
    broker = server.broker
    broker.queue("dead", durable=True)
    broker.queue("q", durable=True, dead_letter_exchange="", dead_letter_routing_key="dead")
    fill(broker, "q", [0])
    wire = broker.wire()
    wire.call(1, Tx.Select(), Tx.SelectOk)
    wire.call(1, Basic.Get(queue="q"), Basic.GetOk)
    fill(broker, broker.queue(), range(backlog), KIB, persistent=False)
    wire.send(1, Basic.Reject(1, requeue=False))
    wire.call(1, Tx.Commit(), Tx.CommitOk)
    broker = server.restart("kill")
    assert (numbers_in(broker, "q"), numbers_in(broker, "dead")) == ([], [0])


MESSAGE = {"routing_key": "q", "payload": "x", "payload_encoding": "string"}
PUBLISH = "/exchanges/%2F/amq.default/publish"
HTTP_CHANGES = {
    "publish": ("POST", PUBLISH, {**MESSAGE, "properties": {"delivery_mode": 2}}),
    "user": ("PUT", "/users/ann", {"password": "x", "tags": ""}),
    "permission": ("PUT", "/permissions/%2F/guest", dict(configure="", write=".", read=".")),
    "policy": ("PUT", "/policies/%2F/p", {"pattern": "q", "definition": {"max-length": 9}}),
    "limit": ("PUT", "/user-limits/guest/max-channels", {"value": 9}),
    "deletion": ("DELETE", "/queues/%2F/old", None),
}


@pytest.mark.parametrize("change", HTTP_CHANGES)
def test_a_change_over_http_waits_and_others_do_not(server, fault, change):
    api = Api.of(server)
    vhost = Vhost(api, "/")
    vhost.queue("q"), vhost.queue("old")
    with ThreadPoolExecutor() as threads:
        with fault("hold-sync-journal") as is_held:
            answer = threads.submit(Api.of(server).status, *HTTP_CHANGES[change])
            eventually(is_held, True)
            assert vhost.publish("", "q", "transient") and api.get("/overview")
            assert not wait([answer], SILENCE).done
        assert answer.result() in (200, 201, 204)

"""A disk that is really full: a small tmpfs, which only a private mount namespace has."""

import errno
import shutil
import subprocess
from pathlib import Path

import pytest
from pika import BasicProperties
from pika.spec import Basic, Queue

from backlog import (
    KIB,
    MIB,
    PERSISTENT,
    Publisher,
    both_endings,
    expect_numbers,
    expect_same,
    fill,
    numbers_in,
    receive,
)
from broker import channel_error

DISK = 48 * MIB
LOWEST_LIMIT = "limits: {disk_free: 1B}"


@pytest.fixture
def disk(tmp_path):
    if not shutil.which("unshare"):
        pytest.skip("there is no unshare to mount a tmpfs with")
    mount = f'mount -t tmpfs -o size={DISK} tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if (said := holder.stdout.readline().strip()) != "mounted":
            pytest.skip(f"cannot mount a tmpfs here: {said}")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


@pytest.fixture
def server(disk, serve):
    return serve(LOWEST_LIMIT, data_dir=disk / "data")


def fill_up(disk, leave=0):
    with (disk / "filler").open("ab", buffering=0) as filler:
        with pytest.raises(OSError) as caught:
            while True:
                filler.write(bytes(MIB))
        assert caught.value.errno == errno.ENOSPC
        filler.truncate(filler.tell() - leave)


def expect_kept(broker, publisher):
    """All that was confirmed, and perhaps the one that was not."""
    kept = numbers_in(broker, publisher.queue)
    expect_same(kept, range(len(kept)))
    assert publisher.confirmed <= len(kept) <= publisher.sent


def test_publishers_are_blocked_at_the_limit(disk, server):
    server.reconfigure("limits: {disk_free: 24MiB}")
    assert Publisher(server.broker).expect_block(within=DISK // (32 * KIB)) == "low on disk"
    assert 16 * MIB < shutil.disk_usage(disk).free


@pytest.mark.parametrize("properties", [PERSISTENT, b"\0\0"], ids=["persistent", "transient"])
def test_the_broker_fills_it_and_consumers_clear_it(server, properties):
    broker, taken = server.broker, 0
    publisher, consumer = Publisher(broker), broker.wire()
    for _ in range(2):
        while (publisher.sent - taken) * 32 * KIB < DISK // 4:
            publisher.expect_release()
            publisher.expect_block(within=2 * DISK // (32 * KIB), properties=properties)
        count, tag = publisher.confirmed - taken, consumer.consume(1, publisher.queue)
        received = receive(consumer, count)
        publisher.expect_release()
        received += receive(consumer, publisher.sent - taken - len(received))
        expect_same((number for number, _ in received), range(taken, publisher.sent))
        consumer.call(1, Basic.Cancel(tag), Basic.CancelOk)
        taken = publisher.sent


@both_endings
def test_a_restart_on_a_disk_that_the_broker_has_filled(server, ending):
    publisher = Publisher(server.broker)
    publisher.expect_block(within=DISK // (32 * KIB))
    broker = server.restart(ending)
    expect_kept(broker, publisher)
    publisher = Publisher(broker)
    publisher.publish()
    publisher.expect_release()


def test_something_else_fills_it_and_goes(disk, server):
    publisher = Publisher(server.broker)
    publisher.publish_confirmed(100)
    fill_up(disk)
    assert publisher.expect_block(within=100) == "low on disk"
    server.wait_for_rest(0.05, during=0.5)
    (disk / "filler").unlink()
    publisher.expect_release()
    assert (server.data_dir / "reserve").exists()
    expect_numbers(server.restart("kill"), publisher.queue, range(publisher.sent))


def test_something_else_fills_it_and_consumers_make_room(disk, server):
    broker = server.broker
    fill(broker, broker.queue("q", durable=True), range(15_000), KIB)
    publisher = Publisher(broker)
    fill_up(disk)
    publisher.expect_block(within=1000)
    expect_numbers(broker, "q", range(15_000))
    publisher.expect_release()
    broker = server.restart()
    broker.expect("q")
    expect_kept(broker, publisher)


@both_endings
@pytest.mark.parametrize("reserve", [True, False], ids=["with reserve", "without"])
def test_a_start_on_a_disk_that_something_else_has_filled(disk, server, ending, reserve):
    fill(server.broker, server.broker.queue("q", durable=True), range(15_000), KIB)
    getattr(server, ending)()
    if not reserve:
        (server.data_dir / "reserve").unlink()
    fill_up(disk)
    server.start()
    consumer = server.broker.wire()
    consumer.consume(1, "q")
    expect_same((number for number, _ in receive(consumer, 15_000, KIB)), range(15_000))
    consumer.round_trip(1)
    if not reserve:
        (disk / "filler").unlink()
    publisher = Publisher(server.broker)
    publisher.publish()
    publisher.expect_release()
    server.restart().expect("q")


class TestWithNoRoomAtAll:
    @pytest.fixture
    def waiting(self, disk, server):
        """A wire whose declaration cannot be written."""
        exchange = server.broker.exchange("topic", "e", durable=True)
        fill(
            server.broker,
            server.broker.bound_queue(exchange, "q", name="q", durable=True),
            range(100),
        )
        server.stop()
        (server.data_dir / "reserve").unlink()
        fill_up(disk)
        wire = server.restart().wire()
        wire.send(1, Queue.Declare(queue="new", durable=True))
        server.wait_for_log("No space left on device; will keep trying")
        with pytest.raises(TimeoutError):
            wire.read(0.3)
        return wire

    def test_consumers_declare_and_go_on_and_the_answer_comes_with_room(
        self, disk, server, waiting
    ):
        server.broker.queue("q", durable=True)
        server.broker.ch.queue_bind("q", server.broker.exchange("topic", "e", durable=True))
        expect_numbers(server.broker, "q", range(100))
        (disk / "filler").unlink()
        waiting.expect(1, Queue.DeclareOk)
        assert server.restart("kill").queue_exists("new")

    def test_a_stop_says_that_it_was_not_clean(self, disk, server, waiting):
        server.process.terminate()
        server.expect_exit(1)
        assert "is full, so the last changes are not written" in server.log
        (disk / "filler").unlink()
        expect_numbers(server.restart(), "q", range(100))


def test_a_message_that_is_larger_than_the_free_space_is_refused(disk, server):
    server.broker.queue("q", durable=True)
    server.stop()
    fill_up(disk, leave=10 * MIB)
    broker = server.restart()
    with channel_error(406, broker.channel()) as channel:
        channel.basic_publish("", "q", bytes(12 * MIB), BasicProperties(delivery_mode=2))
    with channel_error(406, broker.tx_channel()) as channel:
        for _ in range(24):
            channel.basic_publish("", "q", bytes(MIB // 2), BasicProperties(delivery_mode=2))
        channel.tx_commit()
    broker.fill("q", "fits", delivery_mode=2)
    broker.expect("q", "fits")


def test_a_new_folder_on_a_full_disk(disk, server):
    server.stop()
    shutil.rmtree(server.data_dir)
    fill_up(disk)
    result = server.run("serve")
    assert result.returncode == 1 and "its disk is full" in result.stderr
    (disk / "filler").unlink()
    server.restart().expect_service()


def test_a_repair_without_room_loses_nothing_more(disk, server):
    fill(server.broker, server.broker.queue("q", durable=True), range(5000), KIB)
    server.stop()
    [segment] = server.files("segment-*")
    segment.write_bytes(segment.read_bytes().replace(b"<1234>", b"<4321>", 1))
    fill_up(disk, leave=MIB)
    result = server.run("repair")
    assert result.returncode == 1 and "No space left" in result.stderr
    assert server.files("damaged-*") == []
    (disk / "filler").unlink()
    assert server.run("repair").returncode == 0
    expect_numbers(server.restart(), "q", (n for n in range(5000) if n != 1234))

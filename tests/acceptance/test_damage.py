"""Torn tails, damaged files, `moonhare repair`, and folders that must be left alone."""

import contextlib
import itertools
import os
import random
import re
import shutil

import pytest
from pika.spec import Basic

from api_support import Api, User
from backlog import body_of, expect_numbers, expect_same, fill, numbers_in, receive
from data_folder import BLOCK, batches, restart_from_checkpoint, wait_for_empty_batch
from server import Server, only_line

pytestmark = pytest.mark.moonhare_only

SIZE = 300
STORED, ALL = 1500, 1560  # in each queue, in a segment and in all; the rest is in the journal
QUEUES = {"one": 0, "two": 10_000, "copy": 10_000}  # the first number in each
DAMAGES = int(os.environ.get("MOONHARE_DAMAGES", 20))


def publish(broker, numbers):
    for key in "one", "two":
        fill(broker, key, (QUEUES[key] + n for n in numbers), SIZE, exchange="e")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """The folder of a broker that was killed at rest."""
    with contextlib.closing(Server(tmp_path_factory.mktemp("template"))) as server:
        server.start()
        server.broker.exchange("direct", "e", durable=True)
        for name, key in zip(QUEUES, ["one", "two", "two"]):
            server.broker.bound_queue("e", key, name=name, durable=True)
        publish(server.broker, range(STORED))
        restart_from_checkpoint(server)
        for first in range(STORED, ALL, 20):
            publish(server.broker, range(first, first + 20))
        wait_for_empty_batch(server)
        server.kill()
    return server.data_dir


def copy_folder(template, server):
    shutil.rmtree(server.data_dir, ignore_errors=True)
    shutil.copytree(template, server.data_dir, ignore=shutil.ignore_patterns("reserve", "*.sock"))


@pytest.fixture
def server(template, tmp_path):
    """Not started yet."""
    with contextlib.closing(Server(tmp_path)) as server:
        copy_folder(template, server)
        yield server


def locate(server, number):
    """The file that has this message, and an offset in its body."""
    for path in server.files():
        if (at := path.read_bytes().find(body_of(number, SIZE))) >= 0:
            return path, at + SIZE // 2
    pytest.fail(f"no file has message {number}")


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset, bits=0x10):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ bits]))


def named_offset(text, path):
    found = re.search(rf"{path} is damaged at offset (\d+)", text)
    assert found, text
    return int(found[1])


def expect_refusal(server):
    """Returns the one line that says why. The stored data stays as it is."""
    before = server.snapshot()
    line = only_line(server.run("serve"))
    assert "moonhare repair" in line
    assert before.items() <= server.snapshot().items()
    return line


def repair(server):
    """Returns the report. A second repair must find nothing more to do."""
    result = server.run("repair")
    assert result.returncode == 0, result.stderr
    again = server.run("repair")
    assert again.returncode == 0 and "is intact, with" in again.stderr, again.stderr
    return result.stderr


def missing_numbers(server):
    """Starts the broker and empties its queues. Returns {queue: numbers}, if it lacks any."""
    broker, missing = server.restart(), {}
    publish(broker, [ALL])
    for name, first in QUEUES.items():
        expected, found = range(first, first + ALL + 1), numbers_in(broker, name, SIZE)
        expect_same(found, sorted(set(found) & set(expected)))
        missing[name] = sorted(set(expected) - set(found))
    return {name: numbers for name, numbers in missing.items() if numbers}


def reported_losses(report):
    losses = {}
    for name, count in re.findall(r"queue '(\w+)' in vhost '/' lost (?:up to )?(\d+)", report):
        losses[name] = losses.get(name, 0) + int(count)
    return losses


def expect_true_report(server, report, roughly=False):
    """`roughly` is for damage that may have garbled which messages a record held."""
    missing, reported = missing_numbers(server), reported_losses(report)
    for name, first in QUEUES.items():
        lost = missing.get(name, [])
        newest = itertools.takewhile(
            lost.__contains__, range(first + ALL - 1, first + STORED - 1, -1)
        )
        uncounted = len(list(newest)) if roughly else 0
        assert len(lost) - uncounted <= reported.get(name, 0) <= len(lost) + roughly, report
    assert f"with {len(QUEUES) * ALL - sum(map(len, missing.values()))} messages" in report
    return missing


def test_repair_only_checks_an_intact_folder(server):
    assert f"is intact, with {3 * ALL} messages" in repair(server)
    assert server.files("damaged-*") == []
    assert missing_numbers(server) == {}


class TestTails:
    @pytest.mark.parametrize(
        "rest", [b"", bytes(3 * BLOCK), b"\xa5" * 5000], ids=["cut", "zeroes", "noise"]
    )
    def test_a_torn_one_is_cut_off_and_later_messages_are_kept(self, server, rest):
        journal, offset = locate(server, 10_000 + ALL - 1)
        os.truncate(journal, offset)
        overwrite(journal, offset, rest)
        torn = batches(journal)[-1]
        server.start()
        assert f"{journal} ends in a torn write at offset {torn}," in server.log
        kept = server.broker.depth("two")
        assert ALL - 20 <= kept < ALL
        fill(server.broker, "two", [7], SIZE)
        broker = server.restart("kill")
        expect_numbers(broker, "two", [*range(10_000, 10_000 + kept), 7])
        expect_numbers(broker, "one", range(ALL))

    @pytest.mark.parametrize(
        "padding", [bytes(5), bytes(1 << 20), b"\xa5" * 9000], ids=["few", "many", "noise"]
    )
    def test_padding_is_no_damage(self, server, padding):
        for path in server.files("journal-*") + server.files("segment-*"):
            overwrite(path, path.stat().st_size, padding)
        server.start()
        fill(server.broker, "one", [7], SIZE)
        expect_numbers(server.restart("kill"), "one", [*range(ALL), 7])

    def test_damage_to_the_last_confirmed_message_does_not_pass_for_one(self, server):
        path, offset = locate(server, 10_000 + ALL - 1)
        flip(path, offset)
        assert offset - 2 * SIZE < named_offset(expect_refusal(server), path) < offset
        report = repair(server)
        assert expect_true_report(server, report) == dict.fromkeys(
            ["two", "copy"], [10_000 + ALL - 1]
        )


class TestJournal:
    @pytest.mark.parametrize(
        "number, queues", [(STORED + 30, ["one"]), (10_000 + STORED, ["two", "copy"])]
    )
    def test_a_flipped_bit_costs_one_message(self, server, number, queues):
        path, offset = locate(server, number)
        flip(path, offset)
        damaged = path.read_bytes()
        assert offset - 2 * SIZE < named_offset(expect_refusal(server), path) < offset
        assert expect_true_report(server, repair(server)) == dict.fromkeys(queues, [number])
        assert path.with_name(f"damaged-{path.name}").read_bytes() == damaged

    def test_a_damaged_header_costs_nothing(self, server):
        path, offset = locate(server, STORED + 30)
        header = max(at for at in batches(path) if at < offset)
        flip(path, header + 12)
        assert named_offset(expect_refusal(server), path) == header
        report = repair(server)
        assert "are lost" not in report
        assert expect_true_report(server, report) == {}

    def test_a_missing_one(self, server):
        [path] = server.files("journal-*")
        path.unlink()
        assert named_offset(expect_refusal(server), path) == 0
        assert "unreadable parts of the journal are lost" in repair(server)
        assert missing_numbers(server) == {
            name: list(range(first + STORED, first + ALL)) for name, first in QUEUES.items()
        }

    def test_lost_acknowledgements_bring_their_messages_back(self, server):
        server.start()
        wire = server.broker.wire()
        wire.call(1, Basic.Get(queue="one"), Basic.GetOk)
        wire.send(1, Basic.Ack(1))
        wire.round_trip(1)
        server.broker.queue("later", durable=True)
        wait_for_empty_batch(server)
        server.kill()
        path = server.files("journal-*")[-1]
        flip(path, re.search(b"(?s)\0\0\0\x21....\x09", path.read_bytes()).end())
        assert "acknowledgements" in repair(server)
        assert missing_numbers(server) == {}

    def test_a_queue_whose_declaration_is_lost_keeps_its_messages(self, server):
        server.start()
        fill(server.broker, server.broker.queue("nameless", durable=True), range(10))
        wait_for_empty_batch(server)
        server.kill()
        path = server.files("journal-*")[-1]
        flip(path, path.read_bytes().index(b"nameless"))
        name = re.search(r"it is called '(recovered-\d+)'", repair(server))[1]
        expect_numbers(server.restart(), name, range(10))


class TestSegment:
    def test_a_flipped_bit_stops_its_queue_and_costs_one_message(self, server):
        path, offset = locate(server, 1200)
        flip(path, offset)
        broker = server.restart()
        consumer = broker.wire()
        consumer.consume(1, "one")
        log = server.wait_for_log("queue 'one'.* stops at")
        assert offset - 2 * SIZE < named_offset(log, path) < offset
        delivered = ALL - broker.depth("one")
        assert delivered <= 1200
        assert [n for n, _ in receive(consumer, delivered, ack=False)] == list(range(delivered))
        consumer.expect_silence(1)
        getter = broker.wire()
        getter.send(1, Basic.Get(queue="one"))
        assert path.name in getter.expect_close(0, 541).reply_text
        assert server.http("/api/health/checks/alarms").status_code == 503
        others = broker.wire()
        others.consume(1, "two")
        receive(others, ALL, SIZE, ack=False)
        server.stop()
        assert expect_true_report(server, repair(server)) == {"one": [1200]}
        assert server.http("/api/health/checks/alarms").status_code == 200

    def test_a_truncated_one(self, server):
        path, offset = locate(server, 10_700)
        os.truncate(path, offset)
        assert named_offset(expect_refusal(server), path) == offset
        assert expect_true_report(server, repair(server))["two"][0] == 10_700

    def test_a_missing_one(self, server):
        path, _ = locate(server, 0)
        path.unlink()
        assert named_offset(expect_refusal(server), path) == 0
        assert expect_true_report(server, repair(server))["one"] == list(range(STORED))


HARMS = {
    "first line": lambda path: flip(path, 3),
    "flipped": lambda path: flip(path, path.stat().st_size // 2),
    "truncated": lambda path: os.truncate(path, path.stat().st_size - 25),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": os.unlink,
}


class TestCheckpoint:
    @pytest.mark.parametrize("harm", HARMS)
    def test_its_copy_saves_everything(self, server, harm):
        path = server.data_dir / "checkpoint"
        HARMS[harm](path)
        named_offset(expect_refusal(server), path)
        assert expect_true_report(server, repair(server)) == {}

    @pytest.mark.parametrize("harm", HARMS)
    def test_a_damaged_copy_is_written_anew(self, server, harm):
        HARMS[harm](server.data_dir / "checkpoint-copy")
        assert missing_numbers(server) == {}
        server.stop()
        original, copy = server.files("checkpoint*")
        assert original.read_bytes() == copy.read_bytes()

    def test_a_flipped_version_is_not_taken_for_a_newer_format(self, server):
        flip(server.data_dir / "checkpoint", len("moonhare data format "), 0x02)
        expect_refusal(server)
        assert expect_true_report(server, repair(server)) == {}

    def test_damage_to_both_at_different_places_costs_nothing(self, server):
        for path, share in zip(server.files("checkpoint*"), [0.5, 0.8]):
            flip(path, int(path.stat().st_size * share))
        assert expect_true_report(server, repair(server)) == {}

    def test_damage_to_both_at_one_place_is_not_passed_over_in_silence(self, server):
        for path in server.files("checkpoint*"):
            flip(path, path.stat().st_size // 2)
        assert "is in neither file" in repair(server)
        assert len(server.files("damaged-checkpoint*")) == 2
        assert len(missing_numbers(server)) <= 2

    def test_a_second_repair_keeps_its_own_copy(self, server):
        path = server.data_dir / "checkpoint"
        repair(server)
        for offset in 100, 200:
            flip(path, offset)
            damaged = path.read_bytes()
            repair(server)
            assert path.with_name("damaged-checkpoint").read_bytes() == damaged

    def test_losing_the_note_of_the_first_start_brings_no_guest_back(self, server):
        server.start()
        api = Api.of(server)
        api.put("/users/admin", {"password": "secret", "tags": "administrator"})
        api = api.login(User("admin", "secret"))
        api.delete("/users/guest")
        server.stop()
        for path in server.files("checkpoint*"):
            flip(path, re.search(b"(?s)\0\0\0\x13....\x04.{8}\x08", path.read_bytes()).end())
        assert "is in neither file" in repair(server)
        server.start()
        assert [user["name"] for user in api.get("/users")] == ["admin"]

    def test_without_either_nothing_is_touched(self, server):
        for path in server.files("checkpoint*"):
            path.unlink()
        before = server.snapshot()
        expect_refusal(server)
        result = server.run("repair")
        assert result.returncode == 1 and "checkpoint" in result.stderr
        assert before.items() <= server.snapshot().items()


@pytest.mark.time_limit(60 + 3 * DAMAGES)
def test_random_damage_is_always_repaired_and_truly_reported(template, server):
    for seed in range(DAMAGES):
        copy_folder(template, server)
        chance, hit = random.Random(seed), set()
        for kind in chance.sample(["checkpoint", "journal-*", "segment-*"], chance.randint(1, 3)):
            path = chance.choice(server.files(kind))
            end = batches(path)[-1] if kind == "journal-*" else path.stat().st_size
            offset, size = chance.randrange(end), chance.choice([1, 1, 8, 512, BLOCK])
            print(f"seed {seed}: {size} bytes at {offset} in {path.name}")
            near = path.read_bytes()[max(0, offset - 2 * SIZE) : offset + size + 2 * SIZE]
            hit.update(map(int, re.findall(rb"<(\d+)>", near)))
            overwrite(path, offset, chance.randbytes(min(size, end - offset)))
        report = repair(server)
        missing = expect_true_report(server, report, "newest messages may be missing" in report)
        # Of two queues that share a message, one may lose just its link to it.
        shared = set(missing.get("two", [])) & set(missing.get("copy", []))
        assert shared.union(missing.get("one", [])) <= hit, "an intact message was not saved"
        server.stop()


@pytest.mark.parametrize("command", ["serve", "repair"])
class TestRefusals:
    def test_a_folder_in_use(self, server, command):
        server.start()
        with server.frozen():
            before = server.snapshot()
            assert "another broker is using it" in only_line(server.run(command))
            assert server.snapshot() == before

    def test_a_newer_format(self, server, command):
        for path in server.files("checkpoint*"):
            path.write_bytes(path.read_bytes().replace(b"format 1\n", b"format 2\n"))
        before = server.snapshot()
        assert "has format 2" in only_line(server.run(command))
        assert server.snapshot() == before

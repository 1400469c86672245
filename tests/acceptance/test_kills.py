"""SIGKILL at random moments under mixed load, checked against what the clients were told.

Each life of the broker has a random choice of these clients. Numbers rise and are never reused.

    confirms      -> work (classic) -> a consumer that acks, or rejects every 7th -> dead
    transactions  -> fanout -> paid (acked in transactions), slow (quorum), audit
    bulk          -> backlog (large bodies; every 5th is transient) -> a consumer

Nobody reads `dead` and `audit` until the end, so they show what was atomic."""

import collections
import concurrent.futures
import contextlib
import os
import random
import time

import pika
import pytest
from pika.exceptions import AMQPConnectionError

from backlog import KIB, body_of, expect_same, number_of, numbers_in

KILLS = int(os.environ.get("MOONHARE_KILLS", 10))
SEED = int(os.environ.get("MOONHARE_SEED", 1))
BACKLOG_MAX = 1500  # messages, of 128 KiB on average
SIZES = {"work": 2 * KIB, "fanout": KIB, "backlog": 256 * KIB}  # the largest


def body(stream, number):
    return body_of(number, 16 + number * 7919 % SIZES[stream])


def is_rejected(number):
    return number % 7 == 0


def is_transient(stream, number):
    return stream == "backlog" and number % 5 == 0


class Stream:
    """What one publisher has sent, and what it was promised."""

    def __init__(self, name, exchange=""):
        self.name, self.exchange = name, exchange
        self.sent, self.sent_in_earlier_lives = 0, 0
        self.promised, self.in_doubt = set(), []

    def publish(self, channel, count=1, commit=lambda: None):
        numbers = range(self.sent, self.sent + count)
        self.sent += count
        self.in_doubt.append(numbers)
        for number in numbers:
            properties = pika.BasicProperties(delivery_mode=2 - is_transient(self.name, number))
            channel.basic_publish(self.exchange, self.name, body(self.name, number), properties)
        commit()
        self.promised.update(n for n in self.in_doubt.pop() if not is_transient(self.name, n))


class Reader:
    """The one consumer of a queue, which checks each delivery as it comes."""

    def __init__(self, queue, stream):
        self.queue, self.stream = queue, stream
        self.seen, self.settled_for_good = set(), set()
        self.newest, self.again = -1, 0

    def check(self, number, data, redelivered, previous):
        stream = self.stream
        assert number < stream.sent and data == body(stream.name, number), "invented"
        assert number > previous, "out of order"
        assert number not in self.settled_for_good, "back after its ack was committed"
        assert not is_transient(stream.name, number) or number >= stream.sent_in_earlier_lives
        if number in self.seen:
            assert redelivered, "delivered again without the flag"
            self.again += 1
        else:
            assert number > self.newest, "overtaken before a restart"
            self.newest = number
        self.seen.add(number)

    def consume(self, channel, until=None):
        previous, uncommitted = -1, []
        channel.basic_qos(prefetch_count=50)
        if self.queue == "paid":
            channel.tx_select()
        for method, _, data in channel.consume(self.queue):
            number = number_of(data)
            self.check(number, data, method.redelivered, previous)
            previous = number
            if self.queue == "work" and is_rejected(number):
                channel.basic_reject(method.delivery_tag, requeue=False)
            else:
                channel.basic_ack(method.delivery_tag)
            uncommitted.append(number)
            if self.queue == "paid" and len(uncommitted) == 10:
                channel.tx_commit()
                self.settled_for_good.update(uncommitted)
                uncommitted.clear()
            if method.delivery_tag == until:
                return


class Load:
    def __init__(self, broker):
        broker.queue("dead", durable=True)
        broker.queue("work", durable=True, dead_letter_exchange="", dead_letter_routing_key="dead")
        broker.queue("backlog", durable=True)
        for name in "paid", "audit":
            broker.bound_queue("amq.fanout", name=name, durable=True)
        broker.bound_queue("amq.fanout", name="slow", queue_type="quorum", delivery_limit=-1)
        self.work, self.bulk = Stream("work"), Stream("backlog")
        self.fanout = Stream("fanout", "amq.fanout")
        streams = {
            "work": self.work,
            "backlog": self.bulk,
            "paid": self.fanout,
            "slow": self.fanout,
        }
        self.readers = {queue: Reader(queue, stream) for queue, stream in streams.items()}

    def confirms(self, channel):
        channel.confirm_delivery()
        while True:
            self.work.publish(channel)

    def transactions(self, channel):
        channel.tx_select()
        while True:
            self.fanout.publish(channel, 1 + self.fanout.sent * 7 % 11, channel.tx_commit)

    def bulk_load(self, channel):
        channel.confirm_delivery()
        while self.bulk.sent - self.readers["backlog"].newest < BACKLOG_MAX:
            self.bulk.publish(channel)

    def choose_clients(self, chance):
        clients = [self.confirms, self.transactions, self.bulk_load]
        consumers = [reader.consume for reader in self.readers.values()]
        return chance.sample(clients, chance.choice([2, 3, 3])) + chance.sample(
            consumers, chance.randint(1, 4)
        )

    def note_restart(self):
        self.bulk.sent_in_earlier_lives = self.bulk.sent

    def check_the_rest(self, broker):
        for reader in self.readers.values():
            if depth := broker.depth(reader.queue):
                channel = broker.channel()
                reader.consume(channel, until=depth)
                channel.close()
            assert not reader.stream.promised - reader.seen, f"lost from {reader.queue}"

    def check_dead_letters(self, broker):
        dead = numbers_in(broker, "dead")
        expect_same(dead, sorted(set(dead)))
        assert set(filter(is_rejected, self.work.promised)) <= set(dead)
        assert set(dead) <= set(filter(is_rejected, self.readers["work"].seen))

    def check_transactions(self, broker):
        audit = numbers_in(broker, "audit")
        kept = set(audit)
        whole = [number for batch in self.fanout.in_doubt if batch[0] in kept for number in batch]
        expect_same(audit, sorted(self.fanout.promised.union(whole)))
        assert kept <= self.readers["paid"].seen and kept <= self.readers["slow"].seen


def run_until_killed(client, channel):
    with contextlib.suppress(AMQPConnectionError):
        client(channel)


def live_and_die(server, clients, seconds):
    channels = [server.broker.foreign_channel() for _ in clients]
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as threads:
        results = threads.map(run_until_killed, clients, channels)
        time.sleep(seconds)
        server.process.kill()
    server.kill()
    list(results)


@pytest.mark.time_limit(60 + 5 * KILLS)
def test_nothing_confirmed_is_lost_and_nothing_is_invented_or_reordered(serve):
    server, chance = serve(), random.Random(SEED)
    load, events = Load(server.broker), collections.Counter()
    for _ in range(KILLS):
        live_and_die(server, load.choose_clients(chance), chance.uniform(0.02, 1.2))
        events["kills in a checkpoint"] += len(server.files("journal-*")) > 1 or bool(
            server.files("*-draft")
        )
        load.note_restart()
        if chance.random() < 0.3:
            server.launch()
            time.sleep(chance.uniform(0, 0.05))
            server.kill()
            events["further kills at the start"] += 1
        server.start()
    load.check_the_rest(server.broker)
    broker = server.restart()
    load.check_dead_letters(broker)
    load.check_transactions(broker)
    server.stop()
    assert "is intact" in server.run("repair").stderr
    promised = {stream.name: len(stream.promised) for stream in (load.work, load.fanout, load.bulk)}
    assert all(promised.values())
    again = sum(reader.again for reader in load.readers.values())
    print(f"{KILLS} kills, {dict(events)}; confirmed {promised}; {again} delivered again")

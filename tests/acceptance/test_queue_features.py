"""Behaviour switched on by queue and consumer arguments, and direct reply-to."""

import datetime
import time

import pytest
from pika import BasicProperties
from pika.exceptions import NackError, UnroutableError

from broker import (
    bodies,
    both_queue_types,
    channel_error,
    connection_error,
    eventually,
    get,
    x_arguments,
)


class TestTimeToLive:
    @both_queue_types
    def test_queue_ttl_expires_messages_on_time_without_any_client_activity(
        self, broker, queue_type
    ):
        queue, dead = broker.dead_letter_pair(message_ttl=200, queue_type=queue_type)
        consumer, start = broker.consume(dead), time.monotonic()
        broker.fill(queue, "m")
        assert consumer.next().deaths == [(queue, "expired", 1)]
        assert time.monotonic() - start >= 0.19
        assert broker.contents(queue) == []

    def test_expired_message_behind_a_live_one_is_never_delivered(self, broker):
        queue = broker.queue()
        broker.fill(queue, "long", expiration="60000")
        broker.fill(queue, "short", expiration="20")
        broker.fill(queue, "forever")
        time.sleep(0.08)
        broker.consume(queue).expect("long", "forever")

    def test_the_shorter_of_queue_and_message_ttl_wins(self, broker):
        for queue_ttl, message_ttl in (30, 60000), (60000, 30):
            queue, dead = broker.dead_letter_pair(message_ttl=queue_ttl)
            broker.fill(queue, "m", expiration=str(message_ttl))
            broker.expect(dead, "m")

    def test_zero_ttl_delivers_only_to_a_waiting_consumer(self, broker):
        queue, dead = broker.dead_letter_pair(message_ttl=0)
        broker.fill(queue, "nobody waits")
        broker.expect(dead, "nobody waits")
        consumer = broker.consume(queue)
        broker.fill(queue, "somebody waits")
        consumer.expect("somebody waits")

    def test_unacknowledged_message_expires_only_once_requeued(self, broker):
        queue, dead = broker.dead_letter_pair(message_ttl=200)
        consumer = broker.consume(queue)
        broker.fill(queue, "m")
        consumer.expect("m")
        time.sleep(0.25)
        assert broker.contents(dead) == []
        consumer.channel.basic_reject(1, requeue=True)
        assert broker.expect(dead, "m")[0].deaths == [(queue, "expired", 1)]
        consumer.expect()

    def test_invalid_expiration_closes_the_channel(self, broker):
        queue = broker.queue()
        for expiration in "soon", "-1", "1.5", "":
            with channel_error(406, broker.channel()) as ch:
                ch.basic_publish("", queue, "m", BasicProperties(expiration=expiration))
        assert broker.contents(queue) == []


class TestQueueExpiry:
    @staticmethod
    def is_routable(broker, queue):
        """Publishing is not use, unlike declaring."""
        try:
            broker.publish("", queue, "m", mandatory=True)
        except (UnroutableError, NackError):
            return False
        return True

    def test_unused_queue_is_deleted_without_dead_lettering(self, broker):
        queue, dead = broker.dead_letter_pair(expires=150)
        eventually(lambda: self.is_routable(broker, queue), False)
        eventually(lambda: broker.queue_exists(queue), False)
        broker.expect(dead)

    def test_consumers_gets_and_redeclarations_keep_a_queue_alive(self, broker):
        consumed = broker.queue(expires=2000)
        consumer = broker.consume(consumed)
        polled, redeclared = (broker.queue(expires=2000) for _ in range(2))
        broker.fill(redeclared, "kept")
        idle = broker.queue(expires=2300)
        while self.is_routable(broker, idle):
            assert get(broker.ch, polled) is None
            broker.queue(redeclared, expires=2000)
            time.sleep(0.05)
        assert broker.contents(redeclared) == ["kept"]
        broker.fill(consumed, "m")
        consumer.expect("m")
        eventually(lambda: broker.queue_exists(idle), False)


class TestLengthLimit:
    @both_queue_types
    def test_drop_head_dead_letters_the_oldest(self, broker, queue_type):
        queue, dead = broker.dead_letter_pair(max_length=2, queue_type=queue_type)
        broker.fill(queue, *"abcd")
        assert [m.deaths for m in broker.expect(dead, "a", "b")] == [[(queue, "maxlen", 1)]] * 2
        assert broker.contents(queue) == ["c", "d"]

    def test_byte_limit_counts_bodies_only(self, broker):
        queue, dead = broker.dead_letter_pair(max_length_bytes=10)
        broker.fill(queue, "aaa", "bbb", "cccc", headers={"padding": "p" * 100})
        broker.expect(dead)
        broker.fill(queue, "dddd")
        broker.expect(dead, "aaa", "bbb")
        assert broker.contents(queue) == ["cccc", "dddd"]

    @pytest.mark.parametrize(
        "limit", [{"max_length": 2}, {"max_length_bytes": 5}], ids=["count", "bytes"]
    )
    @pytest.mark.parametrize(
        "overflow, dead_letters", [("reject-publish", []), ("reject-publish-dlx", ["cc"])]
    )
    def test_rejecting_overflow_nacks_the_newest(self, broker, limit, overflow, dead_letters):
        queue, dead = broker.dead_letter_pair(overflow=overflow, **limit)
        broker.fill(queue, "aa", "bb")
        with pytest.raises(NackError):
            broker.fill(queue, "cc")
        for message in broker.expect(dead, *dead_letters):
            assert message.deaths == [(queue, "maxlen", 1)]
        assert get(broker.ch, queue, auto_ack=True).body == "aa"
        broker.fill(queue, "dd")
        assert broker.contents(queue) == ["bb", "dd"]

    def test_unacknowledged_messages_do_not_count(self, broker):
        queue = broker.queue(max_length=1, overflow="reject-publish")
        consumer = broker.consume(queue, prefetch=2)
        broker.fill(queue, *"abc")
        consumer.expect("a", "b")
        with pytest.raises(NackError):
            broker.fill(queue, "d")
        assert broker.contents(queue) == ["c"]


class TestDeadLettering:
    @both_queue_types
    def test_headers_of_a_rejected_message(self, broker, queue_type):
        source, dlx = broker.exchange("direct"), broker.exchange("direct")
        queue = broker.bound_queue(source, "k", dead_letter_exchange=dlx, queue_type=queue_type)
        dead = broker.bound_queue(dlx, "k")
        broker.publish(source, "k", "m", headers={"mine": 1}, message_id="id", delivery_mode=2)
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        [message] = broker.consume(dead).expect("m")
        assert message.route == (dlx, "k")
        assert (message.properties.message_id, message.properties.delivery_mode) == ("id", 2)
        died = message.headers["x-death"][0].pop("time").replace(tzinfo=datetime.UTC)
        assert abs(died.timestamp() - time.time()) < 60
        assert message.headers == {
            "mine": 1,
            "x-death": [
                {
                    "count": 1,
                    "reason": "rejected",
                    "queue": queue,
                    "exchange": source,
                    "routing-keys": ["k"],
                }
            ],
            "x-first-death-reason": "rejected",
            "x-last-death-reason": "rejected",
            "x-first-death-queue": queue,
            "x-last-death-queue": queue,
            "x-first-death-exchange": source,
            "x-last-death-exchange": source,
        }

    def test_routing_key_is_replaced_and_expiration_moves_into_x_death(self, broker):
        queue, dead = broker.dead_letter_pair()
        broker.fill(queue, "m", expiration="10")
        [message] = broker.expect(dead, "m")
        [death] = message.headers["x-death"]
        assert (message.route, message.properties.expiration) == (("", dead), None)
        assert (death["routing-keys"], death["original-expiration"]) == ([queue], "10")

    def test_second_death_is_listed_first(self, broker):
        dlx = broker.exchange("fanout")
        second, dead = broker.dead_letter_pair(message_ttl=10)
        broker.ch.queue_bind(second, dlx)
        first = broker.queue(dead_letter_exchange=dlx)
        broker.fill(first, "m")
        broker.ch.basic_nack(get(broker.ch, first).tag, requeue=False)
        [message] = broker.expect(dead, "m")
        assert message.deaths == [(second, "expired", 1), (first, "rejected", 1)]
        assert [
            message.headers[f"x-{which}-death-{what}"]
            for which in ("first", "last")
            for what in ("queue", "reason", "exchange")
        ] == [first, "rejected", "", second, "expired", dlx]

    def test_cycle_with_rejections_goes_on_and_counts(self, broker):
        queue = broker.queue(dead_letter_exchange="")
        consumer = broker.consume(queue)
        broker.fill(queue, "m")
        for _ in range(3):
            consumer.channel.basic_reject(consumer.next().tag, requeue=False)
        assert consumer.expect("m")[0].deaths == [(queue, "rejected", 3)]

    def test_cycle_without_rejections_is_cut_for_that_queue_only(self, broker):
        dlx = broker.exchange("fanout")
        looping = broker.bound_queue(dlx, message_ttl=5, dead_letter_exchange=dlx)
        witness = broker.bound_queue(dlx)
        broker.fill(looping, "m")
        assert broker.expect(witness, "m")[0].deaths == [(looping, "expired", 1)]
        broker.expect(witness)
        assert broker.contents(looping) == []

    def test_republished_x_death_is_not_continued(self, broker):
        queue, dead = broker.dead_letter_pair()
        headers = None
        for _ in range(3):
            broker.fill(queue, "m", headers=headers)
            broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
            [message] = broker.expect(dead, "m")
            assert message.deaths == [(queue, "rejected", 1)]
            headers = message.headers

    def test_missing_dead_letter_exchange_drops_silently(self, broker):
        dlx = broker.exchange_name()
        queue = broker.queue(dead_letter_exchange=dlx)
        broker.fill(queue, "lost", "kept")
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        kept = get(broker.ch, queue)
        dead = broker.bound_queue(broker.exchange("fanout", dlx))
        broker.ch.basic_reject(kept.tag, requeue=False)
        broker.expect(dead, "kept")

    def test_ack_purge_and_delete_do_not_dead_letter(self, broker):
        queue, dead = broker.dead_letter_pair()
        broker.fill(queue, "rejected", "acked", "purged")
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        broker.ch.basic_ack(get(broker.ch, queue).tag)
        broker.ch.queue_purge(queue)
        broker.fill(queue, "deleted")
        broker.ch.queue_delete(queue)
        broker.expect(dead, "rejected")

    def test_a_dead_letter_routing_key_keeps_the_cc_header_but_does_not_route_by_it(self, broker):
        dlx = broker.exchange("direct")
        dead, copied = broker.bound_queue(dlx, "dead"), broker.bound_queue(dlx, "copy")
        queue = broker.queue(dead_letter_exchange=dlx, dead_letter_routing_key="dead")
        broker.fill(queue, "m", headers={"CC": ["copy"]})
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        [letter] = broker.expect(dead, "m")
        assert letter.headers["CC"] == ["copy"]
        broker.expect(copied)

    @pytest.mark.moonhare_only  # RabbitMQ tries again only after minutes
    @pytest.mark.parametrize("obstacle", ["no exchange", "no binding", "a full queue"])
    def test_at_least_once_holds_a_letter_until_it_can_arrive(self, broker, obstacle):
        dlx, dead = broker.exchange_name(), broker.queue(max_length=1, overflow="reject-publish")
        queue = broker.queue(
            queue_type="quorum",
            overflow="reject-publish",
            dead_letter_strategy="at-least-once",
            dead_letter_exchange=dlx,
        )
        if obstacle != "no exchange":
            broker.exchange("fanout", dlx)
        if obstacle == "a full queue":
            broker.ch.queue_bind(dead, dlx)
        broker.fill(dead, "in the way")
        broker.fill(queue, "m")
        broker.ch.basic_reject(get(broker.ch, queue).tag, requeue=False)
        broker.expect(queue)
        broker.expect(dead, "in the way")
        broker.ch.queue_bind(dead, broker.exchange("fanout", dlx))
        [letter] = broker.expect(dead, "m")
        assert letter.deaths == [(queue, "rejected", 1)]


class TestPriorities:
    def test_higher_first_absent_as_zero_and_capped_at_the_maximum(self, broker):
        queue = broker.queue(max_priority=5)
        for body, priority in zip("abcdefg", [0, None, 5, 200, 3, 5, 0]):
            broker.fill(queue, body, priority=priority)
        assert [(m.body, m.properties.priority) for m in broker.drain(queue)] == [
            ("c", 5),
            ("d", 200),
            ("f", 5),
            ("e", 3),
            ("a", 0),
            ("b", None),
            ("g", 0),
        ]

    def test_drop_head_on_a_priority_queue_drops_the_highest_priority(self, broker):
        queue, dead = broker.dead_letter_pair(max_length=2, max_priority=9)
        for body, priority in ("low", 1), ("high", 9), ("middle", 5):
            broker.fill(queue, body, priority=priority)
        broker.expect(dead, "high")
        assert broker.contents(queue) == ["middle", "low"]

    def test_ordinary_queue_ignores_priority(self, broker):
        queue = broker.queue()
        for priority in 1, 9, 5:
            broker.fill(queue, str(priority), priority=priority)
        assert broker.contents(queue) == ["1", "9", "5"]

    def test_requeued_message_keeps_its_priority(self, broker):
        queue = broker.queue(max_priority=9)
        broker.fill(queue, "first", "second", priority=4)
        taken = get(broker.ch, queue)
        broker.fill(queue, "low", priority=1)
        broker.fill(queue, "high", priority=8)
        broker.ch.basic_reject(taken.tag, requeue=True)
        broker.expect(queue, "high", "first*", "second", "low")


class TestConsumerSelection:
    @both_queue_types
    def test_single_active_consumer_hands_over_on_cancel(self, broker, queue_type):
        queue = broker.queue(single_active_consumer=True, queue_type=queue_type)
        first, second = broker.consume(queue, prefetch=2), broker.consume(queue)
        broker.fill(queue, *"abcd")
        first.expect("a", "b")
        second.expect()  # although the active consumer is full
        first.channel.basic_ack(2, multiple=True)
        first.expect("c", "d")
        first.channel.basic_ack(4, multiple=True)
        first.cancel()
        broker.fill(queue, "e")
        second.expect("e")

    def test_single_active_consumer_refuses_exclusive_consumers(self, broker):
        queue = broker.queue(single_active_consumer=True)
        with channel_error(403, broker.channel()) as ch:
            broker.consume(queue, ch, exclusive=True)

    @both_queue_types
    def test_lower_priority_consumers_get_only_what_higher_ones_cannot_take(
        self, broker, queue_type
    ):
        queue = broker.queue(queue_type=queue_type)
        low = broker.consume(queue, arguments={"x-priority": -1})
        normal = broker.consume(queue, prefetch=1)
        high = broker.consume(queue, prefetch=2, arguments={"x-priority": 10})
        broker.fill(queue, *"abcde")
        high.expect("a", "b")
        normal.expect("c")
        low.expect("d", "e")

    def test_consumer_priority_must_be_an_integer(self, broker):
        queue = broker.queue()
        with channel_error(406, broker.channel()) as ch:
            broker.consume(queue, ch, arguments={"x-priority": "high"})


class TestQuorumQueues:
    def test_declarations_that_are_refused(self, broker):
        name, classic = broker.queue_name(), broker.queue(durable=True)
        quorum = x_arguments(queue_type="quorum")
        for queue, options in [
            (name, dict(durable=False, arguments=quorum)),
            (name, dict(durable=True, exclusive=True, arguments=quorum)),
            (name, dict(durable=True, auto_delete=True, arguments=quorum)),
            (name, dict(durable=True, arguments={**quorum, "x-max-priority": 5})),
            ("", dict(durable=True, arguments=quorum)),
            (classic, dict(durable=True, arguments=quorum)),
        ]:
            with channel_error(406, broker.channel()) as ch:
                ch.queue_declare(queue, **options)

    @pytest.mark.parametrize(
        "options, limit", [({"delivery_limit": 2}, 2), ({}, 20)], ids=["2", "default"]
    )
    def test_delivery_limit_counts_redeliveries(self, broker, options, limit):
        queue, dead = broker.dead_letter_pair(queue_type="quorum", **options)
        consumer, seen = broker.consume(queue), []
        broker.fill(queue, "m")
        for _ in range(limit + 1):
            message = consumer.next()
            seen.append((message.redelivered, message.headers.get("x-delivery-count")))
            consumer.channel.basic_nack(message.tag, requeue=True)
        assert seen == [(False, None)] + [(True, n) for n in range(1, limit + 1)]
        assert broker.expect(dead, "m")[0].deaths == [(queue, "delivery_limit", 1)]
        consumer.expect()

    def test_classic_queues_do_not_count_deliveries(self, broker):
        queue = broker.queue()
        consumer = broker.consume(queue)
        broker.fill(queue, "m")
        for _ in range(25):
            consumer.channel.basic_nack(consumer.next().tag, requeue=True)
        assert consumer.expect("m*")[0].headers == {}

    def test_priority_above_four_is_preferred_two_to_one(self, broker):
        queue = broker.queue(queue_type="quorum")
        broker.fill(queue, *"abc", priority=4)
        broker.fill(queue, *"AB", priority=5)
        broker.fill(queue, *"CD", priority=9)
        broker.consume(queue).expect(*"ABaCDbc")

    def test_reject_publish_may_overshoot_but_keeps_all_it_acked(self, broker):
        queue, acked = (
            broker.queue(queue_type="quorum", max_length=3, overflow="reject-publish"),
            [],
        )
        with pytest.raises(NackError):
            for body in map(str, range(20)):
                broker.fill(queue, body)
                acked.append(body)
        assert len(acked) >= 3
        assert bodies(broker.drain(queue)) == acked

    def test_single_active_yields_to_higher_priority_once_all_is_acked(self, broker):
        queue = broker.queue(queue_type="quorum", single_active_consumer=True)
        low = broker.consume(queue)
        broker.fill(queue, "a")
        low.expect("a")
        high = broker.consume(queue, arguments={"x-priority": 5})
        broker.fill(queue, "b")
        low.expect()
        high.expect()
        low.channel.basic_ack(1)
        high.expect("b")

    def test_global_prefetch_is_not_implemented(self, broker):
        queue, ch = broker.queue(queue_type="quorum"), broker.foreign_channel()
        ch.basic_qos(prefetch_count=1, global_qos=True)
        with connection_error(540, ch):
            broker.consume(queue, ch)


class TestDirectReplyTo:
    PSEUDO_QUEUE = "amq.rabbitmq.reply-to"

    def test_each_requester_gets_its_own_reply(self, broker):
        requests = broker.queue()
        clients = [
            broker.consume(self.PSEUDO_QUEUE, broker.foreign_channel(confirm=True), auto_ack=True)
            for _ in range(2)
        ]
        for client, body in zip(clients, "ab"):
            client.channel.basic_publish(
                "", requests, body, BasicProperties(reply_to=self.PSEUDO_QUEUE)
            )
        for request in broker.expect(requests, "a", "b"):
            assert request.properties.reply_to.startswith(self.PSEUDO_QUEUE + ".")
            broker.publish(
                "", request.properties.reply_to, request.body.upper(), correlation_id="id"
            )
        for client, body in zip(clients, "AB"):
            [reply] = client.expect(body)
            assert (reply.method.consumer_tag, reply.properties.correlation_id) == (
                client.tag,
                "id",
            )

    def test_a_mandatory_reply_to_a_requester_that_has_gone_is_not_returned(self, broker):
        requests, ch = broker.queue(), broker.foreign_channel()
        broker.consume(self.PSEUDO_QUEUE, ch, auto_ack=True)
        ch.basic_publish("", requests, "m", BasicProperties(reply_to=self.PSEUDO_QUEUE))
        [request] = broker.expect(requests, "m")
        ch.connection.close()
        wire = broker.wire()
        wire.publish_all(1, request.properties.reply_to, [b"late"], mandatory=True)
        wire.expect_silence(1)

    def test_misuse_closes_the_channel(self, broker):
        requests = broker.queue()
        with channel_error(406, broker.channel()) as ch:
            broker.consume(self.PSEUDO_QUEUE, ch, auto_ack=False)
        first = broker.consume(self.PSEUDO_QUEUE, auto_ack=True)
        with channel_error(406, broker.channel()) as ch:  # the consumer is on another channel
            ch.basic_publish("", requests, "m", BasicProperties(reply_to=self.PSEUDO_QUEUE))
        with channel_error(406, first.channel) as ch:
            broker.consume(self.PSEUDO_QUEUE, ch, auto_ack=True)
        assert broker.contents(requests) == []

"""The figures and routes that exporters and monitoring agents read beside the counts."""

import time
from datetime import datetime

import pytest

from api_support import User, assert_has, eventually, path, unique

pytestmark = pytest.mark.moonhare_only


def test_a_queue_shows_where_its_messages_are_and_how_old_the_first_is(api, vhost):
    queue = vhost.queue(arguments={"x-max-priority": 2})
    where = vhost.path("queues", queue)
    empty = api.get(where)
    assert "head_message_timestamp" not in empty
    vhost.publish("", queue, "x" * 50000, {"timestamp": 1000, "delivery_mode": 2})
    vhost.publish("", queue, "y", {"timestamp": 900})
    vhost.publish("", queue, "z", {"timestamp": 2000, "priority": 2})
    full = api.get(where)
    assert_has(full, {"messages_ram": 3, "messages_persistent": 1, "head_message_timestamp": 1000})
    assert full["message_bytes_persistent"] == 50000
    assert 50000 < full["memory"] - empty["memory"] < 60000
    assert api.get(where, columns="memory") == {"memory": full["memory"]}
    vhost.drain(queue)
    assert_has(api.get(where), {"memory": empty["memory"], "message_bytes_persistent": 0})


def test_consumers_have_capacity_while_no_message_waits(api, vhost, channel):
    queue = vhost.queue()
    where = vhost.path("queues", queue)
    assert api.get(where)["consumer_utilisation"] == 0
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(queue, lambda *_: None)
    assert_has(api.get(where), {"consumer_utilisation": 1, "consumer_capacity": 1})
    vhost.fill(queue, "ab")
    assert_has(api.get(where), {"consumer_utilisation": 0, "consumer_capacity": 0})


def test_lengths_have_rates_that_fall_too_and_a_queue_at_rest_is_idle(api, own_vhost, new_user):
    queue, user = own_vhost.queue(), new_user("management")
    own_vhost.grant(user)

    def rates():
        shown = api.get(own_vhost.path("queues", queue)), api.get(path("vhosts", own_vhost.name))
        totals = api.login(user).get("/overview")["queue_totals"]
        return [each["messages_details"]["rate"] for each in (*shown, totals)]

    assert rates() == [0, 0, 0]
    began = time.time()
    own_vhost.fill(queue, "abcdefgh")
    assert min(rates()) > 0
    where = own_vhost.path("queues", queue)
    assert "idle_since" not in api.get(where)
    idle = eventually(lambda: api.get(where), lambda shown: "idle_since" in shown)
    assert began - 3 < datetime.fromisoformat(idle["idle_since"]).timestamp() < time.time() - 1
    assert rates() == [0, 0, 0]
    api.delete(own_vhost.path("queues", queue, "contents"))
    assert max(rates()) < 0


def test_churn_is_counted(api, vhost, connect):
    before = api.get("/overview")["churn_rates"]
    connect(vhost).channel().queue_delete(vhost.queue())
    after = api.get("/overview")["churn_rates"]
    for key in ("connection_created", "channel_created", "queue_created", "queue_deleted"):
        assert after[key] == before[key] + 1 and after[f"{key}_details"]["rate"] > 0


def test_a_monitor_sees_all_limits_and_the_feature_flags(api, own_vhost, new_user):
    api.put(own_vhost.path("vhost-limits", "max-queues"), {"value": 5})
    monitor = api.login(new_user("monitoring"))
    assert {"vhost": own_vhost.name, "value": {"max-queues": 5}} in monitor.get("/vhost-limits")
    assert monitor.get("/feature-flags") and monitor.get("/deprecated-features/used") == []


def test_a_hash_from_the_api_lets_its_user_in(api, discard):
    user = User(unique("u"), "pass/word")
    digest = api.get(path("auth", "hash_password", user.password))["ok"]
    api.put(path("users", user.name), {"password_hash": digest, "tags": "management"})
    discard(path("users", user.name))
    assert api.login(user).get("/whoami")["name"] == user.name

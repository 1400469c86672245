"""A script that leaks a little with each message, and makes much garbage beside."""

import pytest
from pika.exceptions import NackError

from broker import eventually
from lua_scripts import CONFIG, policy

pytestmark = pytest.mark.moonhare_only

LEAKY = """local chain
    p:on("basic.publish", { exchange = "^amq.direct$" }, function(message)
      if message.size == #"forget" then chain = nil end
      for i = 1, 100 do
        chain = { chain, i }
        for _ = 1, 10 do local _ = {} end
      end
    end)
"""


def is_confirmed(broker, body):
    try:
        broker.publish("amq.direct", "", body)
    except NackError:
        return False
    return True


def test_it_gets_nearly_all_its_memory_and_works_again_once_it_lets_go(serve):
    server = serve(CONFIG + "limits: {script_memory: 4MiB, script_time: 5s}", policy(LEAKY))
    broker = server.broker
    assert not all(is_confirmed(broker, "keep") for _ in range(5000))
    figures = server.http("/api/scripts").json()[0]
    assert "not enough memory" in figures["last_error"]
    assert figures["memory"] > 3.9 * 2**20
    broker.expect_service()
    eventually(lambda: is_confirmed(broker, "forget"), True)
    assert all(is_confirmed(broker, "keep") for _ in range(100))

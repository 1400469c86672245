"""Other client libraries doing real work. The Go and Node.js programs are in clients/."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import aio_pika
import pytest
from aio_pika.patterns import RPC

from broker import eventually

CLIENTS = Path(__file__).parent / "clients"
BUILD_LIMIT = 180  # seconds, for a test that first installs or compiles its client


def run(*command, **options):
    """The standard output of a command that must succeed."""
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


@pytest.fixture
def amqplib_client(tmp_path):
    """The program in a folder of its own with its locked dependencies, which npm caches."""
    for name in "package.json", "package-lock.json", "amqplib_client.js":
        shutil.copy(CLIENTS / name, tmp_path)
    run(
        "npm",
        "ci",
        "--omit=dev",
        "--ignore-scripts",
        "--prefer-offline",
        "--no-audit",
        cwd=tmp_path,
    )
    return tmp_path / "amqplib_client.js"


@pytest.fixture
def go_client(tmp_path):
    """The program, built against the distribution's copy of the library."""
    settings = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}
    program = tmp_path / "go_client"
    run("go", "build", "-o", program, CLIENTS / "go_client.go", env={**os.environ, **settings})
    return program


@pytest.mark.time_limit(BUILD_LIMIT)
def test_amqplib(amqplib_client, amqp_url):
    assert run("node", amqplib_client, amqp_url, timeout=30).endswith(b"done\n")


@pytest.mark.time_limit(BUILD_LIMIT)
def test_go(go_client, amqp_url):
    assert run(go_client, amqp_url, timeout=30) == b"done\n"


class TestAmqpTools:
    @pytest.fixture
    def tool(self, amqp_url):
        def run_tool(name, *arguments, **options):
            return run(f"amqp-{name}", "--url", amqp_url, *arguments, **options)

        return run_tool

    def test_declare_publish_get_delete(self, broker, tool):
        queue, body = broker.queue_name(), os.urandom(300_000)
        assert tool("declare-queue", "--durable", "-q", queue).split() == [queue.encode()]
        for _ in range(3):
            tool("publish", "--persistent", "-r", queue, input=body)
        eventually(lambda: broker.depth(queue), 3)
        assert tool("get", "-q", queue) == body
        assert tool("delete-queue", "-q", queue).split() == [b"2"]

    def test_consume_acknowledges_what_its_command_handled(self, broker, tool):
        exchange = broker.exchange("topic")
        queue = broker.bound_queue(exchange, "log.*")
        tool("publish", "-e", exchange, "-r", "log.disk", "--line-buffered", input=b"a\nb\nc\n")
        assert tool("consume", "-q", queue, "--prefetch-count=1", "--count=2", "cat") == b"a\nb\n"
        eventually(lambda: broker.depth(queue), 1)
        assert broker.drain(queue)[0].body == "c\n"


class TestAioPika:
    def test_concurrent_confirmed_publishes_reach_a_consumer(self, amqp_url):
        async def work():
            async with await aio_pika.connect_robust(amqp_url) as connection:
                channel, received = await connection.channel(), []
                await channel.set_qos(prefetch_count=20)
                queue = await channel.declare_queue(exclusive=True)
                messages = [aio_pika.Message(b"%d" % n) for n in range(200)]
                publish = channel.default_exchange.publish
                await asyncio.gather(*(publish(message, queue.name) for message in messages))
                async with queue.iterator() as deliveries:
                    async for delivery in deliveries:
                        await delivery.ack()
                        received.append(int(delivery.body))
                        if len(received) == len(messages):
                            return received

        assert sorted(asyncio.run(work())) == list(range(200))

    def test_rpc_pattern(self, broker):
        async def double(*, n):
            return 2 * n

        async def work(method):
            async with await aio_pika.connect(broker.url) as connection:
                rpc = await RPC.create(await connection.channel())
                await rpc.register(method, double, auto_delete=True)
                return await asyncio.gather(*(rpc.call(method, {"n": n}) for n in range(20)))

        assert asyncio.run(work(broker.queue_name())) == list(range(0, 40, 2))

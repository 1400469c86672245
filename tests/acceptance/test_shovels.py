"""Shovels move messages within a broker and between two, and lose none whatever fails."""

import random
import socket
import time

import pytest

from backlog import MIB, expect_numbers, fill, numbers_in
from broker import bodies, eventually
from server import reserve_port
from shovel_support import LOCAL, Shovel, move_with_kill
from tls_support import AUTHORITY, Certificate, TlsServer, files_of, server_certificate, tls_config
from wire import PATIENCE

NO_DISK = "limits: {disk_free: 500TiB}"


@pytest.fixture
def other(serve):
    return serve()


@pytest.fixture
def shovel(server):
    return Shovel(server)


@pytest.fixture
def here(server):
    """A client of the server that holds the shovel, which has the queues "from" and "to"."""
    for name in "from", "to":
        server.broker.queue(name, durable=True)
    return server.broker


QUEUES = {"src_queue": "from", "dest_queue": "to"}


def expect_depth(broker, queue, count):
    eventually(lambda: broker.depth(queue), count)


def expect_source_holds(broker, count):
    """With no consumer left, so that nothing is unacknowledged."""
    eventually(lambda: (broker.consumer_count("from"), broker.depth("from")), (0, count))


# What moves where


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
def test_a_backlog_moves_in_order(shovel, here, other, mode):
    fill(here, "from", range(5000))
    shovel.run(**QUEUES, dest_uri=other.url, ack_mode=mode, src_prefetch_count=0)
    shovel.expect(forwarded=5000, pending=0)
    shovel.delete()
    expect_source_holds(here, 0)
    expect_numbers(other.broker, "to", range(5000), 100)


def test_bodies_pass_between_frame_sizes_in_little_memory(server, serve, shovel):
    source, destination = serve(), serve()
    source.broker.queue("from")
    sent = [random.Random(1).randbytes(size) for size in (0, 1, 4088, 4089, 131065, 16 * MIB, 2)]
    source.broker.fill("from", *sent)
    with server.memory_grows_less_than(6 * MIB):
        shovel.run(**QUEUES, src_uri=source.url, dest_uri=destination.url + "?frame_max=4096")
        shovel.expect(forwarded=len(sent), pending=0)
    assert [message.data for message in destination.broker.drain("to")] == sent


@pytest.mark.parametrize(
    ("keys", "route"),
    [
        ({}, ("amq.topic", "a.b")),
        ({"dest_exchange": "amq.direct"}, ("amq.direct", "a.b")),
        ({"dest_exchange_key": "c"}, ("amq.topic", "c")),
        ({"dest_exchange": "amq.direct", "dest_exchange_key": "c"}, ("amq.direct", "c")),
        ({"dest_queue": "to", "dest_exchange_key": "c"}, ("", "to")),
    ],
)
def test_routes_from_an_exchange(shovel, here, other, keys, route):
    for exchange in "amq.topic", "amq.direct":
        other.broker.bound_queue(exchange, "a.b", "c", name="to")
    shovel.run(src_exchange="amq.topic", src_exchange_key="a.*", dest_uri=other.url, **keys)
    here.publish_keys("amq.topic", ["b.b", "a.b"])
    assert other.broker.expect("to", "a.b")[0].route == route


def test_queues_are_declared_with_their_arguments_unless_they_exist(server, shovel):
    broker = server.broker
    broker.queue("from", max_priority=3)
    arguments = {"x-max-length": 1}
    shovel.run(**QUEUES, src_queue_args=arguments, dest_queue_args=arguments)
    assert broker.queue_exists("to")
    broker.queue("to", durable=True, max_length=1)
    broker.queue("from", max_priority=3)


def test_consumer_arguments(shovel, here):
    rival = here.consume("from")
    shovel.run(**QUEUES, src_consumer_args={"x-priority": 5}, src_queue_args=[])
    here.fill("from", *"abc")
    here.expect("to", *"abc")
    rival.expect()


@pytest.mark.parametrize("prefix", ["dest_", ""], ids=["new names", "old names"])
def test_headers_and_properties(server, shovel, here, prefix):
    changes = {"delivery_mode": 2, "app_id": "moved", "timestamp": 1 << 33}
    keys = {"add_forward_headers": True, "add_timestamp_header": True}
    keys = {prefix + key: value for key, value in {**keys, "publish_properties": changes}.items()}
    shovel.run(src_queue="from", dest_queue="between", src_uri=server.url + "?heartbeat=5", **keys)
    Shovel(server, "next").run(src_queue="between", dest_queue="to", dest_add_forward_headers=True)
    here.fill("from", "a", app_id="first", type="kept", headers={"n": 1})
    (message,) = here.expect("to", "a")
    assert {**changes, "type": "kept"}.items() <= vars(message.properties).items()
    assert message.headers.keys() == {"n", "x-shovelled", "x-shovelled-timestamp"}
    assert abs(message.headers["x-shovelled-timestamp"] - time.time()) < 30
    later, earlier = message.headers["x-shovelled"]
    assert later["shovel-name"] == "next"
    assert earlier.pop("shovelled-by")
    assert earlier == {
        "shovel-type": "dynamic",
        "shovel-name": "mover",
        "shovel-vhost": "/",
        "src-uri": f"amqp://127.0.0.1:{server.amqp_port}/%2F",
        "dest-uri": LOCAL,
        "src-queue": "from",
        "dest-queue": "between",
    }


@pytest.mark.parametrize(
    ("keys", "moved"),
    [
        ({"src_delete_after": 30}, 30),
        ({"src_delete_after": 0}, 0),
        ({"delete_after": 30, "prefetch_count": 7, "ack_mode": "on-publish"}, 30),
        ({"src_delete_after": "queue-length"}, 100),
        ({"src_delete_after": "queue-length", "ack_mode": "no-ack"}, 100),
    ],
)
def test_delete_after(shovel, here, keys, moved):
    fill(here, "from", range(100))
    shovel.put(**QUEUES, **keys).expect_end()
    expect_numbers(here, "to", range(moved))
    expect_numbers(here, "from", range(moved, 100))


def test_vhosts_credentials_and_escapes(server, shovel, here):
    shovel.api.put("/vhosts/a%2Fb")
    shovel.api.put("/users/m%40x", {"password": "s3:c/r@t", "tags": ""})
    rights = dict.fromkeys(["configure", "write", "read"], ".*")
    for user in "m%40x", "guest":
        shovel.api.put(f"/permissions/a%2Fb/{user}", rights)
    remote = f"AMQP://m%40x:s3%3Ac%2Fr%40t@localhost:{server.amqp_port}/a%2fb"
    shovel.run(src_queue="from", dest_queue="q", dest_uri=remote + "?auth_mechanism=amqplain")
    back = {"src_protocol": "local", "src_uri": "amqp://ignored.invalid/a%2Fb"}
    Shovel(server, "back").run(src_queue="q", dest_queue="to", dest_uri="amqp:///%2F", **back)
    here.fill("from", "a")
    here.expect("to", "a")
    shovel.put(**QUEUES, dest_uri=remote.replace("r%40t", "r%40t-wrong"))
    status = shovel.expect_failure("ACCESS_REFUSED")
    assert "s3" not in f"{status}{server.log}".replace(str(server.folder), "")


# Failures of an end


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"dest_exchange": "late", "dest_exchange_key": "late"}, "no exchange 'late'"),
        ({"dest_queue": "late", "dest_predeclared": True}, "no queue 'late'"),
        ({"dest_exchange": "", "dest_exchange_key": "late"}, "no queue 'late'"),
    ],
)
def test_messages_wait_for_a_missing_destination(shovel, here, keys, reason):
    fill(here, "from", range(50))
    here.ch.queue_bind("to", "amq.fanout")
    shovel.put(src_queue="from", **keys).expect_failure(reason)
    here.exchange("direct", "late", arguments={"alternate-exchange": "amq.fanout"})
    here.queue("late")
    queue = "to" if keys.get("dest_exchange") else "late"
    eventually(lambda: here.depth(queue) >= 50, True)
    assert set(numbers_in(here, queue)) == set(range(50))


def test_deleted_queues_are_declared_again(shovel, here):
    shovel.run(**QUEUES)
    here.ch.queue_delete("to")
    here.fill("from", "a")
    eventually(lambda: here.queue_exists("to"), True)
    here.expect("to", "a")
    here.ch.queue_delete("from")
    eventually(lambda: here.queue_exists("from"), True)
    here.fill("from", "b")
    here.expect("to", "b")


def test_a_predeclared_source_is_not_created(server, shovel):
    shovel.put(**QUEUES, src_predeclared=True).expect_failure("no queue 'from'")
    server.broker.queue("from")
    assert "reason" not in shovel.expect(state="running")


def test_an_exchange_that_drops_messages_is_logged(server, shovel, here):
    shovel.run(src_queue="from", dest_exchange="amq.direct")
    here.fill("from", "a", "b")
    shovel.expect(forwarded=2, pending=0, state="running")
    assert server.log.count("drops messages that match no binding") == 1


def test_a_full_destination_loses_nothing_and_uses_up_no_delivery_limit(server, shovel):
    broker, arrived = server.broker, []
    broker.queue("from", queue_type="quorum", delivery_limit=15)
    broker.queue("to", max_length=10, overflow="reject-publish")
    fill(broker, "from", range(30))
    shovel.run(**QUEUES)
    assert server.cpu_seconds_during(0.3) < 0.15
    eventually(lambda: arrived.extend(bodies(broker.drain("to"))) or len(arrived), 30)
    assert len(set(arrived)) == 30
    shovel.expect(pending=0)
    shovel.delete()
    expect_source_holds(broker, 0)


def test_a_message_that_is_always_refused_stops_the_duplicates_too(serve, shovel, here):
    other = serve("limits: {message_size: 1KiB}")
    here.fill("from", *"abcdefgh", bytes(2000), "z")
    shovel.put(**QUEUES, dest_uri=other.url, reconnect_delay=0.01).expect_failure("PRECONDITION")
    eventually(lambda: other.log.count("opened") > 12, True)
    depth = other.broker.depth("to")
    eventually(lambda: other.log.count("opened") > 18, True)
    assert other.broker.depth("to") == depth
    shovel.delete()
    expect_source_holds(here, 2)


@pytest.mark.parametrize("is_local", [False, True], ids=["remote", "local"])
def test_a_blocked_destination_holds_the_source_back(serve, server, shovel, other, is_local):
    destination = server if is_local else serve()
    other.broker.queue("from")
    fill(other.broker, "from", range(600), 60000)
    destination.broker.queue("to")
    destination.reconfigure(NO_DISK)
    uri = LOCAL if is_local else destination.url
    with server.memory_grows_less_than(8 * MIB):
        shovel.run(**QUEUES, src_uri=other.url, dest_uri=uri).expect(blocked_status="blocked")
        server.wait_for_rest(0.01, during=0.2)
    destination.reconfigure("")
    expect_depth(destination.broker, "to", 600)
    expect_numbers(destination.broker, "to", range(600), 60000)


def test_a_backlog_larger_than_memory_moves_locally(serve):
    server = serve("limits: {memory: 8MiB}")
    server.broker.queue("from")
    fill(server.broker, "from", range(500), 60000, persistent=False)
    Shovel(server).put(**QUEUES, src_delete_after="queue-length").expect_end()
    expect_numbers(server.broker, "to", range(500), 60000)


@pytest.mark.parametrize(("shovels", "size"), [(1, 9 * MIB), (6, 3 * MIB)])
def test_messages_under_way_that_raise_the_memory_alarm_still_arrive(serve, shovels, size):
    server = serve("limits: {memory: 8MiB}")
    broker, queues = server.broker, [f"from-{n}" for n in range(shovels)]
    broker.queue("to")
    for queue in queues:
        broker.fill(broker.queue(queue), *[bytes(size)] * 3)
    for queue in queues:
        Shovel(server, queue).put(src_queue=queue, dest_queue="to")
    expect_depth(broker, "to", 3 * shovels)
    assert "failed" not in server.log


def test_the_broker_stops_while_its_shovels_are_stuck(server, shovel, here, other):
    fill(here, "from", range(100), 60000)
    here.queue("second", durable=True)
    Shovel(server, "second").run(src_queue="second", dest_queue="to", dest_uri=other.url)
    with other.frozen():
        here.fill("second", "a", delivery_mode=2)
        server.reconfigure(NO_DISK)
        shovel.run(**QUEUES).expect(blocked_status="blocked")
        server.stop()
    server.write(server.config_file.name, "")
    server.start()
    expect_depth(server.broker, "to", 100)
    eventually(lambda: other.broker.depth("to") > 0, True)


def test_heartbeats_keep_a_connection_and_find_a_dead_one(server, serve, shovel, here, other):
    healthy = serve()
    Shovel(server, "healthy").run(**QUEUES, dest_uri=healthy.url + "?heartbeat=1")
    shovel.run(**QUEUES, dest_uri=other.url + "?heartbeat=1")
    with other.frozen():
        shovel.expect_failure("missed heartbeats")
    shovel.expect(state="running")
    time.sleep(0.3)
    assert "'healthy' in vhost '/' failed" not in server.log


def test_each_uri_is_tried(shovel, here, other):
    with reserve_port("127.0.0.1") as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing, mute = (f"amqp://127.0.0.1:{each.getsockname()[1]}" for each in (closed, silent))
        uris = [refusing, mute + "?connection_timeout=50", other.url]
        shovel.run(**QUEUES, dest_uri=uris, reconnect_delay=0)
        assert shovel.status["dest_uri"] == f"amqp://127.0.0.1:{other.amqp_port}/%2F"
        shovel.put(**QUEUES, dest_uri=uris[1]).expect_failure("timed out")
        shovel.put(**QUEUES, dest_uri=refusing).expect_failure("Connection refused")


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"AMQP\0\1\0\0", b""])
def test_a_peer_that_is_no_broker(shovel, answer):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        uri = f"amqp://127.0.0.1:{listener.getsockname()[1]}"
        shovel.put(**QUEUES, dest_uri=uri, reconnect_delay=0)
        with listener.accept()[0] as peer:
            peer.recv(8)
            peer.sendall(answer)
        shovel.expect_failure("not AMQP 0-9-1" if answer else "hung up")


def test_without_a_reconnect_delay_only_a_restart_helps(shovel, here, other):
    shovel.run(**QUEUES, dest_uri=other.url, reconnect_delay=0)
    other.restart()
    here.fill("from", "a")
    time.sleep(0.1)
    assert "CONNECTION_FORCED" in shovel.expect(state="terminated")["reason"]
    shovel.restart()
    other.broker.expect("to", "a")


# Kills and restarts


@pytest.mark.parametrize("role", ["source", "destination", "both", "neither"])
def test_kills_of_any_side_lose_nothing(serve, server, role):
    source = server if role in ("source", "both") else serve()
    destination = server if role in ("destination", "both") else serve()
    for victim in dict.fromkeys([source, destination, server]):
        move_with_kill(server, source, destination, victim, count=3000, prefetch=5)


@pytest.mark.parametrize("how", ["stop", "restart", "change"])
def test_an_orderly_interruption_leaves_no_duplicates(server, shovel, here, other, how):
    fill(here, "from", range(5000))
    keys = {**QUEUES, "dest_uri": other.url, "src_prefetch_count": 5}
    shovel.run(**keys).wait(lambda status: status["forwarded"] > 0)
    if how != "change":
        (server if how == "stop" else shovel).restart()
    shovel.put(**{**keys, "src_prefetch_count": 1000})
    expect_depth(other.broker, "to", 5000)
    expect_numbers(other.broker, "to", range(5000))


def test_repair_keeps_shovels_and_starts_none(server, shovel, here):
    shovel.run(**QUEUES)
    server.stop()
    result = server.run("repair")
    assert result.returncode == 0 and "shovel" not in result.stderr.replace(str(server.folder), "")
    server.start()
    shovel.expect(state="running")


def test_deleting_the_vhost_ends_its_shovels(server, shovel, other):
    other.broker.queue("from")
    shovel.run(**QUEUES, src_uri=other.url)
    shovel.api.delete("/vhosts/%2F")
    expect_source_holds(other.broker, 0)
    assert shovel.status == {}


# TLS


def test_tls(serve, server, shovel, here):
    secure = serve(tls_config("client_certificates: optional"), files_of(server_certificate()))
    uri = f"amqps://127.0.0.1:{TlsServer(secure).amqps_port}"
    trusting = f"{uri}?cacertfile={server.write('ca.pem', AUTHORITY.pem)}"
    for refused in uri, trusting + "&server_name_indication=another.invalid":
        shovel.put(**QUEUES, dest_uri=refused).expect_failure("certificate")
    shovel.put(**QUEUES, dest_uri=uri + "?cacertfile=/missing.pem").expect_failure("missing.pem")
    shovel.run(**QUEUES, dest_uri=uri + "?verify=verify_none")

    guest = Certificate("guest", AUTHORITY)
    files = f"certfile={server.write('c.pem', guest.pem)}&keyfile={server.write('k', guest.key)}"
    external = f"{trusting}&{files}&auth_mechanism=external".replace("//", "//nobody:wrong@", 1)
    shovel.run(**QUEUES, dest_uri=external)
    Shovel(server, "back").run(src_uri=trusting, src_queue="to", dest_queue="to")
    fill(here, "from", range(200), 60000)
    expect_depth(here, "to", 200)
    expect_numbers(here, "to", range(200), 60000)


# Refusals


def test_invalid_values_are_refused_by_name(shovel):
    cases = [
        ({"src_uri": None}, "src-uri"),
        ({"dest_uri": []}, "dest-uri"),
        ({"src_queue": None}, "src-queue"),
        ({"src_queue": ""}, "src-queue"),
        ({"src_exchange": "x"}, "both 'src-queue' and 'src-exchange'"),
        ({"dest_exchange": "x"}, "both 'dest-queue' and 'dest-exchange'"),
        ({"dest_queue": "q" * 256}, "dest-queue"),
        ({"dest_address": "a", "dest_protocol": "amqp10"}, "AMQP 1.0"),
        ({"colour": "red"}, "colour"),
        ({"ack_mode": "maybe"}, "ack-mode"),
        ({"ack_mode": "no-ack", "delete_after": 3}, "no-ack"),
        ({"src_delete_after": -1}, "src-delete-after"),
        ({"prefetch_count": 65536}, "'prefetch-count"),
        ({"reconnect_delay": "soon"}, "reconnect-delay"),
        ({"src_predeclared": "yes"}, "src-predeclared"),
        ({"dest_queue_args": [1]}, "dest-queue-args"),
        ({"dest_publish_properties": {"headers": {}}}, "headers"),
        ({"dest_publish_properties": {"priority": 256}}, "priority"),
        ({"src_uri": [LOCAL] * 65}, "64"),
        ({"src_uri": 5}, "src-uri"),
        ({"src_uri": "http://u:secret@localhost"}, "amqp://"),
        ({"src_uri": "amqp://u:secret@localhost:70000"}, "port"),
        ({"src_uri": "amqp://u:1/secret@localhost"}, "%2F"),
        ({"src_uri": "amqp://u:secret%@localhost"}, "%25"),
        ({"src_uri": "amqp://u:secret@[::1"}, "IPv6"),
        ({"src_uri": "amqp://localhost/a/b"}, "%2F"),
        ({"src_uri": "amqp://localhost?speed=1"}, "speed"),
        ({"src_uri": "amqp://localhost?heartbeat=x"}, "heartbeat"),
        ({"src_uri": "amqp://localhost?password=secret"}, "amqps://"),
        ({"src_uri": "amqps://"}, "host"),
    ]
    for keys, words in cases:
        response = shovel.attempt(**{**QUEUES, **keys})
        assert response.status_code == 400, keys
        assert words in response.json()["reason"] and "secret" not in response.text
    assert shovel.status == {}


def test_the_author_needs_the_permissions_of_local_ends(server, shovel):
    shovel.api.put("/vhosts/closed")
    shovel.api.put("/users/maker", {"password": "p", "tags": "policymaker"})
    rights = {"configure": "^(from|to)$", "write": "^amq.(default|topic)$", "read": "^(fr|amq.top)"}
    shovel.api.put("/permissions/%2F/maker", rights)
    topic = {"exchange": "amq.topic", "write": "^mine", "read": "^mine"}
    shovel.api.put("/topic-permissions/%2F/maker", topic)
    limited = Shovel(server, user=("maker", "p"))
    to_topic = {"dest_queue": None, "dest_exchange": "amq.topic"}
    from_topic = {"src_queue": None, "src_exchange": "amq.topic"}
    refused = [
        ({"src_queue": "to"}, "read access"),
        ({"dest_queue": "else"}, "configure access"),
        ({"dest_uri": [LOCAL, "amqp:///closed"]}, "closed"),
        ({"src_uri": "amqp://localhost/closed", "src_protocol": "local"}, "closed"),
        ({"dest_queue": None}, "anywhere"),
        ({"dest_queue": None, "dest_exchange": "amq.direct"}, "write access"),
        ({"src_queue_args": {"x-dead-letter-exchange": "amq.direct"}}, "write access"),
        (to_topic, "dest-exchange-key"),
        ({**to_topic, "dest_exchange_key": "theirs"}, "topic"),
        ({**from_topic, "src_exchange_key": "#"}, "topic"),
        ({"dest_publish_properties": {"user_id": "guest"}}, "impersonator"),
        ({"dest_uri": "amqps://localhost?certfile=/broker.pem"}, "administrator"),
    ]
    for keys, words in refused:
        response = limited.attempt(**{**QUEUES, **keys})
        assert 400 <= response.status_code <= 403 and words in response.json()["reason"], keys
    assert shovel.status == {}
    limited.put(**QUEUES)
    limited.put(src_queue="from", dest_queue="else", dest_predeclared=True)
    limited.put(**from_topic, **to_topic, src_exchange_key="mine.a", dest_exchange_key="mine.b")

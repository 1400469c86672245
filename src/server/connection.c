#include "server/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "amqp/frame.h"
#include "amqp/reply.h"
#include "amqp/table.h"
#include "broker/broker.h"
#include "server/backpressure.h"
#include "server/channel.h"
#include "server/flush.h"
#include "server/gate.h"
#include "server/handshake.h"
#include "server/input.h"
#include "server/server.h"
#include "server/subscription.h"

enum {
    CLOSE_TIMEOUT_MS = 3000,
    SILENT_HEARTBEATS_MAX = 2,
    /* As in RabbitMQ. It bounds the client properties that a stranger can have us keep. */
    HANDSHAKE_FRAME_MAX = 8192,
};

struct list connections = LIST_EMPTY_AT(connections);
struct map running_connections;
static struct log_limit stranger_log;

/* Output */

struct buffer *connection_output(struct connection *connection) {
    flush_schedule(connection);
    return output_buffer(&connection->output);
}

void connection_send(struct connection *connection, uint16_t channel, const struct method *method) {
    method_put(connection_output(connection), channel, method);
}

void connection_send_close(struct connection *connection, uint16_t channel,
                           const struct error *error, uint32_t cause) {
    char storage[SHORT_STRING_MAX + 2];
    connection_send(connection, channel,
                    &(struct method){.id = channel ? CHANNEL_CLOSE : CONNECTION_CLOSE,
                                     .numbers = {error->code, cause},
                                     .texts = {reply_text(error, storage)}});
}

size_t connection_unsent_bytes(const struct connection *connection) {
    return output_pending(&connection->output) +
           (connection->tls ? tls_unsent_bytes(connection->tls) : 0);
}

/* Timers */

static bool sent_since_last_tick(struct connection *connection) {
    uint64_t before = connection->sent_at_last_tick;
    connection->sent_at_last_tick = connection->output.total_sent;
    return before != connection->output.total_sent;
}

/* For a moment between two frames. It bypasses the output, which may be waiting for the disk. */
static void send_heartbeat(struct connection *connection) {
    uint8_t frame[FRAME_OVERHEAD];
    store_8(frame_store_start(frame, FRAME_HEARTBEAT, 0, 0), FRAME_END);
    if (connection->tls) {
        if (tls_unsent_bytes(connection->tls) == 0)
            tls_write(connection->tls, &(struct iovec){frame, sizeof frame}, 1);
        flush_schedule(connection);
        return;
    }
    ssize_t sent = send(connection->writer.fd, frame, sizeof frame, MSG_NOSIGNAL);
    if (sent > 0 && (size_t)sent < sizeof frame)
        shutdown(connection->writer.fd, SHUT_RDWR);
}

static void on_heartbeat_tick(struct connection *connection) {
    bool sent = sent_since_last_tick(connection);
    /* A client cannot be heard while we do not listen. One that we wait for shows
     * life by reading. */
    if (connection->pause == PAUSE_REPLIES ? sent : connection->pause != PAUSE_NONE)
        connection->heard_at_ms = clock_steady_ms;
    if (clock_steady_ms - connection->heard_at_ms >
            SILENT_HEARTBEATS_MAX * connection->heartbeat_ms &&
        !input_is_waiting(connection)) {
        connection_destroy(connection, "missed heartbeats from the client");
        return;
    }
    if (!sent && connection->output.total_sent == gate_position(connection))
        send_heartbeat(connection);
    timer_start(&connection->timer, connection->heartbeat_ms / 2);
}

static void on_timer(struct timer *timer) {
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    if (connection->state == RUNNING)
        on_heartbeat_tick(connection);
    else if (connection->state == LOGGING_IN)
        handshake_answer_login(connection);
    else if (connection->state > RUNNING && sent_since_last_tick(connection) &&
             connection_unsent_bytes(connection) > 0)
        timer_start(timer, CLOSE_TIMEOUT_MS); /* it is still reading its way to our last word */
    else
        connection_destroy(connection, "the handshake timed out");
}

/* Life */

struct connection *connection_create(int socket, const struct sockaddr *peer) {
    struct sockaddr_storage local = {0};
    getsockname(socket, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    struct connection *connection = memory_alloc(sizeof *connection);
    *connection = (struct connection){
        .frame_max = HANDSHAKE_FRAME_MAX,
        .from_loopback = address_is_loopback(peer),
        .connected_at_ms = clock_wall_ms,
    };
    address_format(peer, connection->peer);
    address_format((struct sockaddr *)&local, connection->local);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    client_init(&connection->client);
    connection->client.address = connection->peer;
    list_init(&connection->flush_link);
    list_init(&connection->confirming);
    list_init(&connection->congested);
    list_init(&connection->paused_link);
    list_init(&connection->gated_link);
    list_append(&connections, &connection->link);
    server_totals.connections++;
    ev_io_init(&connection->writer, flush_on_writable, socket, EV_WRITE);
    ev_io_init(&connection->reader, input_on_readable, socket, EV_READ);
    ev_io_start(EV_DEFAULT, &connection->reader);
    timer_init(&connection->timer, on_timer);
    timer_start(&connection->timer, (int64_t)broker.limits.handshake_timeout_ms);
    return connection;
}

void connection_create_encrypted(const struct tls_arrival *arrival) {
    struct connection *connection =
        connection_create(arrival->socket, (const struct sockaddr *)&arrival->peer);
    int64_t deadline_ms = arrival->accepted_at_ms + (int64_t)broker.limits.handshake_timeout_ms;
    connection->tls = arrival->session;
    timer_start(&connection->timer, deadline_ms - clock_steady_ms);
}

void connection_create_internal(int socket, bool moves_within) {
    static uint16_t serial;
    struct connection *connection =
        connection_create(socket, &(struct sockaddr){.sa_family = AF_UNIX});
    connection->is_internal = true;
    connection->moves_within = moves_within;
    (void)snprintf(connection->peer, sizeof connection->peer, "internal:%u", ++serial);
    (void)snprintf(connection->local, sizeof connection->local, "internal:0");
}

void connection_log(const struct connection *connection, struct log_limit *limit,
                    enum log_level level, const char *message, const char *reason) {
    const struct client *client = &connection->client;
    struct field name;
    bool is_named = table_find(connection->client_properties, BYTES("connection_name"), &name) &&
                    name.type == FIELD_STRING;
    struct log_event event = {
        level,
        message,
        {
            {"peer", bytes_of(connection->peer)},
            {"user", client->user ? user_name(client->user) : BYTES("")},
            {"vhost", client->vhost ? vhost_name(client->vhost) : BYTES("")},
            {"connection_name", is_named ? name.value : BYTES("")},
            {"reason", bytes_of(reason)},
        },
    };
    log_event(limit, &event);
}

static void on_evicted(struct client *client, const struct error *reason) {
    connection_fail(CONTAINER_OF(client, struct connection, client), reason, METHOD_NONE);
}

static void on_rights_changed(struct client *client) {
    const struct vector *channels = &CONTAINER_OF(client, struct connection, client)->channels;
    for (size_t number = 0; number < channels->count; number++) {
        if (channels->items[number])
            subscriptions_check_rights(channels->items[number]);
    }
}

bool connection_start_running(struct connection *connection, struct bytes vhost_name,
                              struct error *error) {
    static const struct client_handlers handlers = {on_evicted, on_rights_changed};
    if (!client_open(&connection->client, vhost_name, &handlers, error))
        return false;
    connection->meter.parent = &connection->client.vhost->meter;
    connection->state = RUNNING;
    char name[2 * ADDRESS_TEXT_MAX + 4];
    (void)snprintf(name, sizeof name, "%s -> %s", connection->peer, connection->local);
    map_add(&running_connections, &connection->node, memory_copy_bytes(bytes_of(name)));
    timer_stop(&connection->timer);
    if (connection->heartbeat_ms > 0)
        timer_start(&connection->timer, connection->heartbeat_ms / 2);
    connection_log(connection, NULL, LOG_LEVEL_INFO, "connection opened", "");
    return true;
}

/* Leaves the broker, once. */
static void leave(struct connection *connection, enum log_level level, const char *reason) {
    if (connection->state > RUNNING)
        return;
    if (connection->state == RUNNING)
        connection_log(connection, NULL, level, "connection closed", reason);
    else if (connection->state > AWAITING_HEADER || level > LOG_LEVEL_INFO)
        connection_log(connection, &stranger_log, level, "connection closed before it opened",
                       reason);
    for (size_t number = 0; number < connection->channels.count; number++) {
        if (connection->channels.items[number])
            channel_destroy(connection->channels.items[number]);
    }
    vector_free(&connection->channels);
    if (connection->state == RUNNING) {
        map_remove(&running_connections, &connection->node);
        memory_free_bytes(connection->node.key);
    }
    meter_close(&connection->meter);
    connection->meter.parent = NULL;
    client_close(&connection->client);
}

static void begin_closing(struct connection *connection, enum connection_state state) {
    connection->state = state;
    connection->sent_at_last_tick = connection->output.total_sent;
    timer_start(&connection->timer, CLOSE_TIMEOUT_MS);
    flush_schedule(connection);
    if (connection->pause != PAUSE_NONE)
        backpressure_pause(connection, PAUSE_TURN);
}

void connection_fail(struct connection *connection, const struct error *error, uint32_t cause) {
    if (connection->state > RUNNING)
        return;
    char storage[SHORT_STRING_MAX + 2];
    storage[reply_text(error, storage).size] = '\0';
    leave(connection, LOG_LEVEL_WARNING, storage);
    if (connection->state == AWAITING_HEADER) {
        connection->hangs_up = true;
        begin_closing(connection, LINGERING);
        return;
    }
    connection_send_close(connection, 0, error, cause);
    begin_closing(connection, AWAITING_CLOSE_OK);
}

void connection_finish(struct connection *connection, const char *reason, bool hang_up) {
    leave(connection, LOG_LEVEL_INFO, reason);
    connection->hangs_up = hang_up;
    begin_closing(connection, LINGERING);
}

void connection_destroy(struct connection *connection, const char *reason) {
    /* A load balancer's probe connects and leaves, which is no news. A failure of TLS is. */
    bool is_probe = connection->state == AWAITING_HEADER &&
                    !(connection->tls && tls_has_failed(connection->tls));
    leave(connection, is_probe ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, reason);
    flush_now(connection); /* a client that has only stopped sending may still be reading */
    backpressure_forget(connection);
    gate_forget(connection);
    ev_io_stop(EV_DEFAULT, &connection->reader);
    ev_io_stop(EV_DEFAULT, &connection->writer);
    timer_stop(&connection->timer);
    tls_session_free(connection->tls);
    close(connection->reader.fd);
    meter_close(&connection->meter);
    memory_free_bytes(connection->client_properties);
    buffer_free(&connection->input);
    output_clear(&connection->output);
    list_remove(&connection->flush_link);
    list_remove(&connection->link);
    server_totals.connections--;
    memory_free(connection, sizeof *connection);
}

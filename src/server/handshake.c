#include "server/handshake.h"

#include <inttypes.h>

#include "amqp/frame.h"
#include "amqp/reply.h"
#include "amqp/table.h"
#include "base/log.h"
#include "base/version.h"
#include "broker/broker.h"
#include "broker/login.h"
#include "broker/parameter.h"

#define TLS_HELLO_START BYTES("\x16\x03")

static const char *const capabilities[] = {
    "publisher_confirms",           "exchange_exchange_bindings", "basic.nack",
    "consumer_cancel_notify",       "connection.blocked",         "consumer_priorities",
    "authentication_failure_close", "per_consumer_qos",           "direct_reply_to",
};

static void put_server_properties(struct buffer *out) {
    size_t begun = table_begin(out, BYTES("capabilities"), FIELD_TABLE);
    for (size_t i = 0; i < COUNT_OF(capabilities); i++)
        table_put_number(out, bytes_of(capabilities[i]), FIELD_BOOLEAN, true);
    buffer_end_long(out, begun);
    table_put_text(out, BYTES("cluster_name"), broker_cluster_name());
    table_put_text(out, BYTES("copyright"), BYTES("Copyright (c) The " PRODUCT_NAME " authors"));
    table_put_text(out, BYTES("information"), BYTES("Licensed under the MIT License"));
    table_put_text(out, BYTES("platform"), BYTES("C"));
    table_put_text(out, BYTES("product"), BYTES(PRODUCT_NAME));
    table_put_text(out, BYTES("version"), BYTES(RABBITMQ_VERSION));
    table_put_text(out, BYTES("moonhare_version"), BYTES(PRODUCT_VERSION));
}

static bool is_certified(const struct connection *connection) {
    return connection->tls && tls_peer_is_verified(connection->tls);
}

void handshake_begin(struct connection *connection, struct bytes header) {
    /* The second is how some clients of 0-9-1 still greet, and RabbitMQ takes it. */
    if (!bytes_equal(header, PROTOCOL_HEADER) && !bytes_equal(header, BYTES("AMQP\1\1\0\x09"))) {
        struct error error;
        error_format(&error, REPLY_FRAME_ERROR, "%s",
                     !connection->tls &&
                             bytes_equal((struct bytes){header.data, 2}, TLS_HELLO_START)
                         ? "the client speaks TLS, but this port is for plain AMQP"
                         : "the client does not speak AMQP 0-9-1");
        buffer_put(connection_output(connection), PROTOCOL_HEADER);
        connection_fail(connection, &error, METHOD_NONE);
        return;
    }
    struct buffer properties = {0};
    const char *mechanisms =
        is_certified(connection) ? "PLAIN AMQPLAIN EXTERNAL ANONYMOUS" : "PLAIN AMQPLAIN ANONYMOUS";
    put_server_properties(&properties);
    connection_send(connection, 0,
                    &(struct method){.id = CONNECTION_START,
                                     .numbers = {0, 9},
                                     .table = buffer_bytes(&properties),
                                     .texts = {bytes_of(mechanisms), BYTES("en_US")}});
    buffer_free(&properties);
    connection->state = AWAITING_START_OK;
}

static bool has_capability(struct bytes properties, struct bytes name) {
    struct field field;
    return table_find(properties, BYTES("capabilities"), &field) && field.type == FIELD_TABLE &&
           table_find(field.value, name, &field) && field.type == FIELD_BOOLEAN &&
           field.value.data[0];
}

static void read_client_properties(struct connection *connection, struct bytes properties) {
    connection->client_properties = memory_copy_bytes(properties);
    connection->wants_auth_failure_close =
        has_capability(properties, BYTES("authentication_failure_close"));
    connection->wants_cancel_notify = has_capability(properties, BYTES("consumer_cancel_notify"));
    connection->wants_blocked_notify = has_capability(properties, BYTES("connection.blocked"));
    /* With any product but RabbitMQ, Celery expects basic.qos to change running consumers. */
    struct field product;
    connection->qos_reaches_consumers = table_find(properties, BYTES("product"), &product) &&
                                        bytes_equal(product.value, BYTES("py-amqp"));
}

/* Takes the bytes up to the next NUL, and that NUL. */
static bool take_terminated(struct bytes *rest, struct bytes *taken) {
    const uint8_t *end = memchr(rest->data, 0, rest->size);
    struct bytes terminator;
    return end && bytes_take(rest, (size_t)(end - rest->data), taken) &&
           bytes_take(rest, 1, &terminator);
}

static bool read_plain(struct bytes response, struct credentials *credentials) {
    struct bytes identity;
    if (!take_terminated(&response, &identity) || !take_terminated(&response, &credentials->name))
        return false;
    credentials->password = response;
    return true;
}

static bool read_amqplain(struct bytes response, struct credentials *credentials) {
    struct field name;
    struct field password;
    if (!table_find(response, BYTES("LOGIN"), &name) ||
        !table_find(response, BYTES("PASSWORD"), &password))
        return false;
    credentials->name = name.value;
    credentials->password = password.value;
    return true;
}

/* As in RabbitMQ it stands for the well-known login, and so lets in nobody whom PLAIN would not. */
static bool read_anonymous(UNUSED struct bytes response, struct credentials *credentials) {
    credentials->name = credentials->password = BYTES("guest");
    return true;
}

static const struct {
    const char *name;
    bool (*read)(struct bytes response, struct credentials *credentials);
} password_mechanisms[] = {
    {"PLAIN", read_plain},
    {"AMQPLAIN", read_amqplain},
    {"ANONYMOUS", read_anonymous},
};

static bool read_credentials(struct connection *connection, struct bytes mechanism,
                             struct bytes response, struct credentials *credentials,
                             struct error *error) {
    for (size_t i = 0; i < COUNT_OF(password_mechanisms); i++) {
        if (!bytes_equal(mechanism, bytes_of(password_mechanisms[i].name)))
            continue;
        connection->mechanism = password_mechanisms[i].name;
        return password_mechanisms[i].read(response, credentials) ||
               error_set(error, REPLY_SYNTAX_ERROR, "the response for %s is malformed",
                         connection->mechanism);
    }
    return error_set(error, REPLY_COMMAND_INVALID, "unknown authentication mechanism '%.*s'",
                     BYTES_ARGS(mechanism));
}

void handshake_answer_login(struct connection *connection) {
    struct error error;
    if (connection->client.user) {
        connection_send(connection, 0,
                        &(struct method){.id = CONNECTION_TUNE,
                                         .numbers = {CHANNEL_MAX, FRAME_MAX, HEARTBEAT_S}});
        connection->state = AWAITING_TUNE_OK;
        if (!timer_is_running(&connection->timer))
            timer_start(&connection->timer, (int64_t)broker.limits.handshake_timeout_ms);
    } else if (connection->wants_auth_failure_close) {
        error_format(&error, REPLY_ACCESS_REFUSED,
                     "Login was refused using authentication mechanism %s. "
                     "The broker's log says why.",
                     connection->mechanism);
        connection_fail(connection, &error, CONNECTION_START_OK);
    } else {
        connection_finish(connection, "login refused", true);
    }
}

/* The name that a client may send with EXTERNAL is ignored: only its certificate's counts. */
static struct user *find_certified_user(const struct connection *connection,
                                        struct credentials credentials, int64_t *delay_ms,
                                        struct error *error) {
    struct buffer name = {0};
    struct user *user = NULL;
    if (tls_peer_name(connection->tls, &name, error)) {
        credentials.name = buffer_bytes(&name);
        user = login_attempt(&credentials, delay_ms, error);
    }
    buffer_free(&name);
    return user;
}

static bool log_in(struct connection *connection, const struct method *start_ok,
                   struct error *error) {
    static struct log_limit log_limit;
    struct bytes mechanism = start_ok->texts[0];
    struct credentials credentials = {
        .certified = is_certified(connection) && bytes_equal(mechanism, BYTES("EXTERNAL")),
        .host = address_host(connection->peer),
        .from_loopback = connection->from_loopback,
    };
    int64_t delay_ms = 0;
    struct user *user;
    read_client_properties(connection, start_ok->table);
    if (credentials.certified) {
        connection->mechanism = "EXTERNAL";
        user = find_certified_user(connection, credentials, &delay_ms, error);
    } else if (read_credentials(connection, mechanism, start_ok->texts[1], &credentials, error)) {
        user = connection->is_internal ? &operator_user
                                       : login_attempt(&credentials, &delay_ms, error);
    } else {
        return false;
    }
    if (user)
        client_log_in(&connection->client, user);
    else
        connection_log(connection, &log_limit, LOG_LEVEL_WARNING, "login refused", error->text);
    connection->state = LOGGING_IN;
    if (delay_ms > 0)
        timer_start(&connection->timer, delay_ms);
    else
        handshake_answer_login(connection);
    return true;
}

static bool check_tuned(const char *name, uint64_t value, uint64_t min, uint64_t max,
                        struct error *error) {
    return (value >= min && value <= max) ||
           error_set(error, REPLY_NOT_ALLOWED,
                     "negotiated %s = %" PRIu64 " is not from %" PRIu64 " to %" PRIu64, name, value,
                     min, max);
}

static bool tune(struct connection *connection, const struct method *tune_ok, struct error *error) {
    if (!check_tuned("channel_max", tune_ok->numbers[0], 1, CHANNEL_MAX, error) ||
        !check_tuned("frame_max", tune_ok->numbers[1], FRAME_SIZE_MIN, FRAME_MAX, error))
        return false;
    connection->channel_max = (uint16_t)tune_ok->numbers[0];
    connection->frame_max = (uint32_t)tune_ok->numbers[1];
    connection->heartbeat_ms = (int64_t)tune_ok->numbers[2] * 1000;
    connection->state = AWAITING_OPEN;
    return true;
}

static bool open_vhost(struct connection *connection, const struct method *open,
                       struct error *error) {
    if (!connection_start_running(connection, open->texts[0], error))
        return false;
    connection_send(connection, 0, &(struct method){.id = CONNECTION_OPEN_OK});
    return true;
}

/* A password does not expire, so there is no secret to renew. */
static bool update_secret(struct connection *connection, UNUSED const struct method *request,
                          UNUSED struct error *error) {
    connection_send(connection, 0, &(struct method){.id = CONNECTION_UPDATE_SECRET_OK});
    return true;
}

static bool close_confirmed(struct connection *connection, UNUSED const struct method *close_ok,
                            UNUSED struct error *error) {
    connection_finish(connection, "", true);
    return true;
}

/* The one method that each state waits for, besides connection.close. */
static const struct {
    uint32_t id;
    bool (*handle)(struct connection *connection, const struct method *method, struct error *error);
} steps[] = {
    [AWAITING_START_OK] = {CONNECTION_START_OK, log_in},
    [AWAITING_TUNE_OK] = {CONNECTION_TUNE_OK, tune},
    [AWAITING_OPEN] = {CONNECTION_OPEN, open_vhost},
    [RUNNING] = {CONNECTION_UPDATE_SECRET, update_secret},
    [AWAITING_CLOSE_OK] = {CONNECTION_CLOSE_OK, close_confirmed},
};

enum outcome handshake_handle(struct connection *connection, const struct method *method,
                              struct error *error) {
    if (method->id == CONNECTION_CLOSE) {
        connection_finish(connection, "the client closed it", false);
        connection_send(connection, 0, &(struct method){.id = CONNECTION_CLOSE_OK});
        return OUTCOME_DONE;
    }
    if (method->id == steps[connection->state].id)
        return outcome_of(steps[connection->state].handle(connection, method, error));
    return outcome_of(error_set(error, REPLY_CHANNEL_ERROR, "unexpected method '%s' on channel 0",
                                method_name(method->id)));
}

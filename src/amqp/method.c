#include "amqp/method.h"

#include <stdlib.h>

#include "amqp/frame.h"
#include "amqp/reply.h"
#include "amqp/table.h"

struct layout {
    uint32_t id;
    const char *name;
    /* 1, 2, 4, 8: a number of that many bytes; s, S: a short or long string; t: a table;
     * f: an octet of flags; _: a reserved number of two bytes. */
    const char *fields;
    uint32_t answer;
    uint8_t no_wait_flag;
};

/* In the order of their ids. */
static const struct layout layouts[] = {
    {CONNECTION_START, "connection.start", "11tSS", 0, 0},
    {CONNECTION_START_OK, "connection.start-ok", "tsSs", 0, 0},
    {CONNECTION_SECURE, "connection.secure", "S", 0, 0},
    {CONNECTION_SECURE_OK, "connection.secure-ok", "S", 0, 0},
    {CONNECTION_TUNE, "connection.tune", "242", 0, 0},
    {CONNECTION_TUNE_OK, "connection.tune-ok", "242", 0, 0},
    {CONNECTION_OPEN, "connection.open", "ssf", 0, 0},
    {CONNECTION_OPEN_OK, "connection.open-ok", "s", 0, 0},
    {CONNECTION_CLOSE, "connection.close", "2s4", 0, 0},
    {CONNECTION_CLOSE_OK, "connection.close-ok", "", 0, 0},
    {CONNECTION_BLOCKED, "connection.blocked", "s", 0, 0},
    {CONNECTION_UNBLOCKED, "connection.unblocked", "", 0, 0},
    {CONNECTION_UPDATE_SECRET, "connection.update-secret", "Ss", 0, 0},
    {CONNECTION_UPDATE_SECRET_OK, "connection.update-secret-ok", "", 0, 0},
    {CHANNEL_OPEN, "channel.open", "s", 0, 0},
    {CHANNEL_OPEN_OK, "channel.open-ok", "S", 0, 0},
    {CHANNEL_FLOW, "channel.flow", "f", CHANNEL_FLOW_OK, 0},
    {CHANNEL_FLOW_OK, "channel.flow-ok", "f", 0, 0},
    {CHANNEL_CLOSE, "channel.close", "2s4", 0, 0},
    {CHANNEL_CLOSE_OK, "channel.close-ok", "", 0, 0},
    {ACCESS_REQUEST, "access.request", "sf", ACCESS_REQUEST_OK, 0},
    {ACCESS_REQUEST_OK, "access.request-ok", "2", 0, 0},
    {EXCHANGE_DECLARE, "exchange.declare", "_ssft", EXCHANGE_DECLARE_OK, 1 << 4},
    {EXCHANGE_DECLARE_OK, "exchange.declare-ok", "", 0, 0},
    {EXCHANGE_DELETE, "exchange.delete", "_sf", EXCHANGE_DELETE_OK, 1 << 1},
    {EXCHANGE_DELETE_OK, "exchange.delete-ok", "", 0, 0},
    {EXCHANGE_BIND, "exchange.bind", "_sssft", EXCHANGE_BIND_OK, 1 << 0},
    {EXCHANGE_BIND_OK, "exchange.bind-ok", "", 0, 0},
    {EXCHANGE_UNBIND, "exchange.unbind", "_sssft", EXCHANGE_UNBIND_OK, 1 << 0},
    {EXCHANGE_UNBIND_OK, "exchange.unbind-ok", "", 0, 0},
    {QUEUE_DECLARE, "queue.declare", "_sft", QUEUE_DECLARE_OK, 1 << 4},
    {QUEUE_DECLARE_OK, "queue.declare-ok", "s44", 0, 0},
    {QUEUE_BIND, "queue.bind", "_sssft", QUEUE_BIND_OK, 1 << 0},
    {QUEUE_BIND_OK, "queue.bind-ok", "", 0, 0},
    {QUEUE_PURGE, "queue.purge", "_sf", QUEUE_PURGE_OK, 1 << 0},
    {QUEUE_PURGE_OK, "queue.purge-ok", "4", 0, 0},
    {QUEUE_DELETE, "queue.delete", "_sf", QUEUE_DELETE_OK, 1 << 2},
    {QUEUE_DELETE_OK, "queue.delete-ok", "4", 0, 0},
    {QUEUE_UNBIND, "queue.unbind", "_ssst", QUEUE_UNBIND_OK, 0},
    {QUEUE_UNBIND_OK, "queue.unbind-ok", "", 0, 0},
    {BASIC_QOS, "basic.qos", "42f", BASIC_QOS_OK, 0},
    {BASIC_QOS_OK, "basic.qos-ok", "", 0, 0},
    {BASIC_CONSUME, "basic.consume", "_ssft", BASIC_CONSUME_OK, 1 << 3},
    {BASIC_CONSUME_OK, "basic.consume-ok", "s", 0, 0},
    {BASIC_CANCEL, "basic.cancel", "sf", BASIC_CANCEL_OK, CANCEL_NO_WAIT},
    {BASIC_CANCEL_OK, "basic.cancel-ok", "s", 0, 0},
    {BASIC_PUBLISH, "basic.publish", "_ssf", 0, 0},
    {BASIC_RETURN, "basic.return", "2sss", 0, 0},
    {BASIC_DELIVER, "basic.deliver", "s8fss", 0, 0},
    {BASIC_GET, "basic.get", "_sf", BASIC_GET_EMPTY, 0},
    {BASIC_GET_OK, "basic.get-ok", "8fss4", 0, 0},
    {BASIC_GET_EMPTY, "basic.get-empty", "s", 0, 0},
    {BASIC_ACK, "basic.ack", "8f", 0, 0},
    {BASIC_REJECT, "basic.reject", "8f", 0, 0},
    {BASIC_RECOVER_ASYNC, "basic.recover-async", "f", 0, 0},
    {BASIC_RECOVER, "basic.recover", "f", BASIC_RECOVER_OK, 0},
    {BASIC_RECOVER_OK, "basic.recover-ok", "", 0, 0},
    {BASIC_NACK, "basic.nack", "8f", 0, 0},
    {CONFIRM_SELECT, "confirm.select", "f", CONFIRM_SELECT_OK, 1 << 0},
    {CONFIRM_SELECT_OK, "confirm.select-ok", "", 0, 0},
    {TX_SELECT, "tx.select", "", TX_SELECT_OK, 0},
    {TX_SELECT_OK, "tx.select-ok", "", 0, 0},
    {TX_COMMIT, "tx.commit", "", TX_COMMIT_OK, 0},
    {TX_COMMIT_OK, "tx.commit-ok", "", 0, 0},
    {TX_ROLLBACK, "tx.rollback", "", TX_ROLLBACK_OK, 0},
    {TX_ROLLBACK_OK, "tx.rollback-ok", "", 0, 0},
};

static int by_id(const void *id, const void *layout) {
    uint32_t wanted = *(const uint32_t *)id;
    uint32_t found = ((const struct layout *)layout)->id;
    return (wanted > found) - (wanted < found);
}

static const struct layout *layout_of(uint32_t id) {
    return bsearch(&id, layouts, COUNT_OF(layouts), sizeof *layouts, by_id);
}

static bool take_fields(const char *fields, struct bytes rest, struct method *method) {
    uint64_t *number = method->numbers;
    struct bytes *text = method->texts;
    bool whole = true;
    for (; *fields && whole; fields++) {
        struct bytes taken = {0};
        if (*fields == 's') {
            whole = bytes_take_short(&rest, text++);
        } else if (*fields == 'S') {
            whole = bytes_take_long(&rest, text++);
        } else if (*fields == 't') {
            whole = bytes_take_long(&rest, &method->table);
        } else if (*fields == '_') {
            whole = bytes_take(&rest, 2, &taken);
        } else if (*fields == 'f') {
            whole = bytes_take(&rest, 1, &taken);
            method->flags = (uint8_t)load_number(taken);
        } else {
            whole = bytes_take(&rest, (size_t)(*fields - '0'), &taken);
            *number++ = load_number(taken);
        }
    }
    return whole && rest.size == 0;
}

bool method_parse(struct bytes payload, struct method *method, struct error *error) {
    *method = (struct method){0};
    struct bytes id;
    if (!bytes_take(&payload, 4, &id))
        return error_set(error, REPLY_FRAME_ERROR, "method frame is too short to name a method");
    method->id = load_32(id.data);
    const struct layout *layout = layout_of(method->id);
    if (!layout)
        return error_set(error, REPLY_COMMAND_INVALID, "unknown method %u of class %u",
                         method->id & UINT16_MAX, method->id >> 16);
    if (!take_fields(layout->fields, payload, method))
        return error_set(error, REPLY_FRAME_ERROR, "the fields of '%s' do not fit its frame",
                         layout->name);
    if (!table_validate(method->table))
        return error_set(error, REPLY_FRAME_ERROR,
                         "the table in '%s' is malformed or nested more than %d deep", layout->name,
                         TABLE_DEPTH_MAX);
    return true;
}

void method_put(struct buffer *out, uint16_t channel, const struct method *method) {
    const uint64_t *number = method->numbers;
    const struct bytes *text = method->texts;
    buffer_put_number(out, (uint32_t)FRAME_METHOD << 16 | channel, 3);
    size_t begun = buffer_begin_long(out);
    buffer_put_number(out, method->id, 4);
    for (const char *field = layout_of(method->id)->fields; *field; field++) {
        if (*field == 's')
            buffer_put_short(out, *text++);
        else if (*field == 'S')
            buffer_put_long(out, *text++);
        else if (*field == 't')
            buffer_put_long(out, method->table);
        else if (*field == '_')
            buffer_put_number(out, 0, 2);
        else if (*field == 'f')
            buffer_put_number(out, method->flags, 1);
        else
            buffer_put_number(out, *number++, (size_t)(*field - '0'));
    }
    buffer_end_long(out, begun);
    buffer_put_number(out, FRAME_END, 1);
}

const char *method_name(uint32_t id) {
    const struct layout *layout = layout_of(id);
    return layout ? layout->name : "none";
}

uint32_t method_answer(const struct method *request) {
    const struct layout *layout = layout_of(request->id);
    return request->flags & layout->no_wait_flag ? METHOD_NONE : layout->answer;
}

/* Methods, decoded and encoded by one table of their fields (see method.c). */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define METHOD_ID(class, method) ((class) << 16 | (method))

enum method_id {
    METHOD_NONE = 0,
    CONNECTION_START = METHOD_ID(10, 10),
    CONNECTION_START_OK = METHOD_ID(10, 11),
    CONNECTION_SECURE = METHOD_ID(10, 20),
    CONNECTION_SECURE_OK = METHOD_ID(10, 21),
    CONNECTION_TUNE = METHOD_ID(10, 30),
    CONNECTION_TUNE_OK = METHOD_ID(10, 31),
    CONNECTION_OPEN = METHOD_ID(10, 40),
    CONNECTION_OPEN_OK = METHOD_ID(10, 41),
    CONNECTION_CLOSE = METHOD_ID(10, 50),
    CONNECTION_CLOSE_OK = METHOD_ID(10, 51),
    CONNECTION_BLOCKED = METHOD_ID(10, 60),
    CONNECTION_UNBLOCKED = METHOD_ID(10, 61),
    CONNECTION_UPDATE_SECRET = METHOD_ID(10, 70),
    CONNECTION_UPDATE_SECRET_OK = METHOD_ID(10, 71),
    CHANNEL_OPEN = METHOD_ID(20, 10),
    CHANNEL_OPEN_OK = METHOD_ID(20, 11),
    CHANNEL_FLOW = METHOD_ID(20, 20),
    CHANNEL_FLOW_OK = METHOD_ID(20, 21),
    CHANNEL_CLOSE = METHOD_ID(20, 40),
    CHANNEL_CLOSE_OK = METHOD_ID(20, 41),
    ACCESS_REQUEST = METHOD_ID(30, 10),
    ACCESS_REQUEST_OK = METHOD_ID(30, 11),
    EXCHANGE_DECLARE = METHOD_ID(40, 10),
    EXCHANGE_DECLARE_OK = METHOD_ID(40, 11),
    EXCHANGE_DELETE = METHOD_ID(40, 20),
    EXCHANGE_DELETE_OK = METHOD_ID(40, 21),
    EXCHANGE_BIND = METHOD_ID(40, 30),
    EXCHANGE_BIND_OK = METHOD_ID(40, 31),
    EXCHANGE_UNBIND = METHOD_ID(40, 40),
    EXCHANGE_UNBIND_OK = METHOD_ID(40, 51),
    QUEUE_DECLARE = METHOD_ID(50, 10),
    QUEUE_DECLARE_OK = METHOD_ID(50, 11),
    QUEUE_BIND = METHOD_ID(50, 20),
    QUEUE_BIND_OK = METHOD_ID(50, 21),
    QUEUE_PURGE = METHOD_ID(50, 30),
    QUEUE_PURGE_OK = METHOD_ID(50, 31),
    QUEUE_DELETE = METHOD_ID(50, 40),
    QUEUE_DELETE_OK = METHOD_ID(50, 41),
    QUEUE_UNBIND = METHOD_ID(50, 50),
    QUEUE_UNBIND_OK = METHOD_ID(50, 51),
    BASIC_QOS = METHOD_ID(60, 10),
    BASIC_QOS_OK = METHOD_ID(60, 11),
    BASIC_CONSUME = METHOD_ID(60, 20),
    BASIC_CONSUME_OK = METHOD_ID(60, 21),
    BASIC_CANCEL = METHOD_ID(60, 30),
    BASIC_CANCEL_OK = METHOD_ID(60, 31),
    BASIC_PUBLISH = METHOD_ID(60, 40),
    BASIC_RETURN = METHOD_ID(60, 50),
    BASIC_DELIVER = METHOD_ID(60, 60),
    BASIC_GET = METHOD_ID(60, 70),
    BASIC_GET_OK = METHOD_ID(60, 71),
    BASIC_GET_EMPTY = METHOD_ID(60, 72),
    BASIC_ACK = METHOD_ID(60, 80),
    BASIC_REJECT = METHOD_ID(60, 90),
    BASIC_RECOVER_ASYNC = METHOD_ID(60, 100),
    BASIC_RECOVER = METHOD_ID(60, 110),
    BASIC_RECOVER_OK = METHOD_ID(60, 111),
    BASIC_NACK = METHOD_ID(60, 120),
    CONFIRM_SELECT = METHOD_ID(85, 10),
    CONFIRM_SELECT_OK = METHOD_ID(85, 11),
    TX_SELECT = METHOD_ID(90, 10),
    TX_SELECT_OK = METHOD_ID(90, 11),
    TX_COMMIT = METHOD_ID(90, 20),
    TX_COMMIT_OK = METHOD_ID(90, 21),
    TX_ROLLBACK = METHOD_ID(90, 30),
    TX_ROLLBACK_OK = METHOD_ID(90, 31),
};

/* Whether it is of the class `exchange` or `queue`. */
static inline bool method_is_topology(uint32_t id) {
    return id >= EXCHANGE_DECLARE && id <= QUEUE_UNBIND_OK;
}

/* The bits of each method's flags. */
enum {
    FLOW_ACTIVE = 1 << 0,
    DECLARE_PASSIVE = 1 << 0,
    DECLARE_DURABLE = 1 << 1,
    EXCHANGE_DECLARE_AUTO_DELETE = 1 << 2,
    EXCHANGE_DECLARE_INTERNAL = 1 << 3,
    QUEUE_DECLARE_EXCLUSIVE = 1 << 2,
    QUEUE_DECLARE_AUTO_DELETE = 1 << 3,
    DELETE_IF_UNUSED = 1 << 0,
    DELETE_IF_EMPTY = 1 << 1,
    QOS_GLOBAL = 1 << 0,
    CONSUME_NO_ACK = 1 << 1,
    CONSUME_EXCLUSIVE = 1 << 2,
    CANCEL_NO_WAIT = 1 << 0,
    PUBLISH_MANDATORY = 1 << 0,
    PUBLISH_IMMEDIATE = 1 << 1,
    DELIVERY_REDELIVERED = 1 << 0,
    GET_NO_ACK = 1 << 0,
    ACK_MULTIPLE = 1 << 0,
    NACK_REQUEUE = 1 << 1,
    REJECT_REQUEUE = 1 << 0,
    RECOVER_REQUEUE = 1 << 0,
};

/* A method's fields by kind, each kind in its order on the wire. Reserved numbers are left out. */
struct method {
    uint32_t id;
    uint8_t flags;
    uint64_t numbers[3];
    struct bytes texts[3];
    struct bytes table;
};

/* Decodes a method frame's payload into views of it, validating the table; the payload must be
 * writable for that. On failure `method->id` is still set, if the payload has one. */
bool method_parse(struct bytes payload, struct method *method, struct error *error);

/* Appends the whole frame. */
void method_put(struct buffer *out, uint16_t channel, const struct method *method);

/* "queue.declare", or "none" for an id that does not exist. */
const char *method_name(uint32_t id);

/* The answer that a parsed request expects: METHOD_NONE if it has none, or says no-wait. */
uint32_t method_answer(const struct method *request);

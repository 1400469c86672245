/* A connection borrows its input buffer for one read, handles every whole frame where it lies, and
 * keeps only the rest. A large body frame is not kept: what is missing of it is read straight into
 * its message. */
#include "server/input.h"

#include <errno.h>
#include <sys/uio.h>

#include "amqp/frame.h"
#include "amqp/reply.h"
#include "base/turn.h"
#include "broker/broker.h"
#include "server/backpressure.h"
#include "server/channel.h"
#include "server/flush.h"
#include "server/handshake.h"
#include "server/publisher.h"
#include "server/settlement.h"

enum {
    READ_BYTES = 512 << 10,
    /* When memory is getting short: a connection that is paused keeps what it has read. */
    FRUGAL_READ_BYTES = 16 << 10,
    /* A body frame is streamed if at least this much of it is still to come. */
    STREAMED_BYTES_MIN = 8 << 10,
    CATCH_UP_SHARES_MAX = 64,
};

static ALWAYS_INLINE struct channel *channel_at(const struct connection *connection,
                                                uint16_t number) {
    return number < connection->channels.count ? connection->channels.items[number] : NULL;
}

static COLD void fail(struct connection *connection, struct channel *channel,
                      const struct error *error, uint32_t cause) {
    if (channel && reply_is_soft(error->code))
        channel_fail(channel, error, cause);
    else
        connection_fail(connection, error, cause);
}

static COLD void fail_framing(struct connection *connection, const char *fault, uint8_t type) {
    struct error error;
    error_format(&error, REPLY_FRAME_ERROR, "a frame of type %u %s", type, fault);
    connection_fail(connection, &error, METHOD_NONE);
}

/* Every method but the hot ones. False if the frame has to be handled again later. */
static bool handle_any_method(struct connection *connection, struct channel *channel,
                              struct frame frame) {
    struct method method;
    struct error error;
    enum outcome outcome = OUTCOME_FAILED;
    if (backpressure_check_replies(connection))
        return false;
    if (!method_parse(frame.payload, &method, &error))
        outcome = OUTCOME_FAILED;
    else if (channel && method_is_topology(method.id) && backpressure_check_definition(connection))
        return false;
    else if (frame.channel == 0)
        outcome = handshake_handle(connection, &method, &error);
    else if (channel)
        outcome = channel_handle(channel, &method, &error);
    else
        outcome = channel_handle_unopened(connection, frame.channel, &method, &error);
    if (outcome == OUTCOME_FAILED)
        fail(connection, channel, &error, method.id);
    if (outcome == OUTCOME_LATER)
        backpressure_pause(connection, turn_share_is_spent() ? PAUSE_TURN : PAUSE_LOADING);
    return outcome != OUTCOME_LATER;
}

static ALWAYS_INLINE bool handle_method(struct connection *connection, struct channel *channel,
                                        struct frame frame, struct error *error) {
    if (unlikely(!channel || channel->state != CHANNEL_READY || frame.payload.size < 4))
        return handle_any_method(connection, channel, frame);
    uint32_t id = load_32(frame.payload.data);
    struct bytes fields = bytes_skip(frame.payload, 4);
    bool handled;
    if (id == BASIC_PUBLISH) {
        if (backpressure_check_publish(connection))
            return false;
        handled = publisher_begin(channel, fields, error);
    } else if (id == BASIC_ACK && fields.size == 9 &&
               likely(settlement_is_quick(channel, fields.data[8] & ACK_MULTIPLE))) {
        handled = settlement_apply(channel, load_64(fields.data), fields.data[8] & ACK_MULTIPLE,
                                   VERDICT_ACK, error);
    } else {
        return handle_any_method(connection, channel, frame);
    }
    if (unlikely(!handled))
        fail(connection, channel, error, id);
    return true;
}

/* Anything but a method, or content that its channel expects. */
static COLD void handle_other(struct connection *connection, struct channel *channel,
                              struct frame frame) {
    struct error error;
    if (frame.type == FRAME_HEARTBEAT) {
        if (frame.channel != 0) {
            error_format(&error, REPLY_UNEXPECTED_FRAME, "a heartbeat on channel %u",
                         frame.channel);
            connection_fail(connection, &error, METHOD_NONE);
        }
        return;
    }
    if (frame.type != FRAME_HEADER && frame.type != FRAME_BODY) {
        fail_framing(connection, "does not exist", frame.type);
        return;
    }
    if (channel && channel->state == CHANNEL_CLOSING)
        return;
    /* Some clients follow the header of an empty message with an empty body frame. */
    if (channel && channel->state == CHANNEL_READY && frame.type == FRAME_BODY &&
        frame.payload.size == 0)
        return;
    if (channel || frame.channel == 0)
        error_format(&error, REPLY_UNEXPECTED_FRAME, "unexpected content %s frame on channel %u",
                     frame.type == FRAME_HEADER ? "header" : "body", frame.channel);
    else
        error_format(&error, REPLY_CHANNEL_ERROR, "expected 'channel.open' on channel %u",
                     frame.channel);
    connection_fail(connection, &error, METHOD_NONE);
}

static ALWAYS_INLINE bool handle_frame(struct connection *connection, struct frame frame,
                                       struct error *error) {
    struct channel *channel = channel_at(connection, frame.channel);
    bool handled = true;
    if (frame.type == FRAME_METHOD)
        return handle_method(connection, channel, frame, error);
    if (frame.type == FRAME_HEADER && channel && channel->state == CHANNEL_AWAITING_HEADER)
        handled = publisher_take_header(channel, frame.payload, error);
    else if (frame.type == FRAME_BODY && channel && channel->state == CHANNEL_AWAITING_BODY)
        handled = publisher_take_body(channel, frame.payload, error);
    else
        handle_other(connection, channel, frame);
    if (unlikely(!handled))
        fail(connection, channel, error, BASIC_PUBLISH);
    return true;
}

/* Streamed frames */

/* For a frame that is too large, or not all here. Returns whether it is streamed from now on. */
static bool begin_streaming(struct connection *connection, struct frame frame, size_t arrived) {
    struct channel *channel = channel_at(connection, frame.channel);
    struct error error;
    /* Like RabbitMQ, forgive clients that forget that frame-max includes the frame's own bytes. */
    if (frame.payload.size > connection->frame_max) {
        fail_framing(connection,
                     connection->state < AWAITING_OPEN
                         ? "is larger than the 8 KiB that are allowed before connection.tune-ok"
                         : "is larger than the frame-max that was agreed",
                     frame.type);
        channel = NULL;
    } else if (frame.type != FRAME_BODY || frame.payload.size < arrived + STREAMED_BYTES_MIN ||
               !channel || channel->state != CHANNEL_AWAITING_BODY) {
        return false;
    } else if (!publisher_make_room(channel, frame.payload.size, &error)) {
        fail(connection, channel, &error, BASIC_PUBLISH);
        channel = NULL;
    }
    connection->streamed = (struct streamed_frame){true, frame.payload.size, channel};
    return true;
}

/* Takes from `rest` what belongs to the streamed frame. Returns whether that frame has ended. */
static bool continue_streaming(struct connection *connection, struct bytes *rest) {
    struct streamed_frame *streamed = &connection->streamed;
    struct channel *channel = streamed->channel;
    struct bytes part = {rest->data,
                         rest->size < streamed->bytes_left ? rest->size : streamed->bytes_left};
    if (channel)
        publisher_note_arrival(channel, store_bytes(publisher_body_end(channel), part));
    streamed->bytes_left -= part.size;
    *rest = bytes_skip(*rest, part.size);
    if (!bytes_take(rest, 1, &part))
        return false;
    *streamed = (struct streamed_frame){0};
    struct error error;
    if (part.data[0] != FRAME_END)
        fail_framing(connection, "lacks its end octet", FRAME_BODY);
    else if (channel && !publisher_end_frame(channel, &error))
        fail(connection, channel, &error, BASIC_PUBLISH);
    return true;
}

/* Returns what it could not handle. */
static struct bytes handle_frames(struct connection *connection, struct bytes rest) {
    struct error error;
    if (connection->streamed.active && !continue_streaming(connection, &rest))
        return rest;
    while (rest.size >= FRAME_START_SIZE && likely(connection->state != LINGERING)) {
        struct frame frame = frame_load_start(rest.data);
        size_t size = frame.payload.size + FRAME_OVERHEAD;
        if (unlikely(size > rest.size || frame.payload.size > connection->frame_max)) {
            if (!begin_streaming(connection, frame, rest.size))
                break;
            rest = bytes_skip(rest, FRAME_START_SIZE);
            if (!continue_streaming(connection, &rest))
                break;
            continue;
        }
        if (unlikely(turn_share_is_spent())) {
            backpressure_pause(connection, PAUSE_TURN);
            break;
        }
        if (unlikely(rest.data[size - 1] != FRAME_END))
            fail_framing(connection, "lacks its end octet", frame.type);
        else if (unlikely(!handle_frame(connection, frame, &error)))
            break;
        rest = bytes_skip(rest, size);
    }
    return rest;
}

void input_resume(struct connection *connection) {
    struct buffer *input = &connection->input;
    if (!input->data)
        return;
    struct bytes rest = bytes_skip(buffer_bytes(input), connection->input_handled);
    struct bytes header;
    struct list *flush_mark = flushes_mark();
    turn_begin_share();
    connection->heard_at_ms = clock_steady_ms;
    if (connection->state == AWAITING_HEADER && bytes_take(&rest, PROTOCOL_HEADER.size, &header))
        handshake_begin(connection, header);
    if (connection->state != AWAITING_HEADER)
        rest = handle_frames(connection, rest);
    if (turn_share_is_spent())
        flushes_postpone(flush_mark, connection);
    publishers_let_go_of_input(connection);
    connection->input_handled = input->size - (connection->state == LINGERING ? 0 : rest.size);
    if (connection->pause != PAUSE_TURN && connection->pause != PAUSE_LOADING) {
        buffer_keep_rest(input, connection->input_handled);
        connection->input_handled = 0;
    }
}

static ssize_t receive(struct connection *connection) {
    struct streamed_frame *streamed = &connection->streamed;
    struct buffer *input = &connection->input;
    size_t size = memory_used < broker.limits.memory_bytes / 2 ? READ_BYTES : FRUGAL_READ_BYTES;
    size += connection->tls ? TLS_RECORD_BYTES : 0;
    struct iovec spare = {buffer_reserve(input, size), size};
    if (likely(!streamed->channel)) {
        ssize_t count = connection->tls
                            ? tls_read(connection->tls, &spare, 1)
                            : recv(connection->reader.fd, spare.iov_base, spare.iov_len, 0);
        input->size += count > 0 ? (size_t)count : 0;
        return count;
    }
    uint8_t *body = publisher_body_end(streamed->channel);
    struct iovec pieces[] = {{body, streamed->bytes_left}, spare};
    ssize_t count = connection->tls ? tls_read(connection->tls, pieces, COUNT_OF(pieces))
                                    : readv(connection->reader.fd, pieces, COUNT_OF(pieces));
    if (count > 0) {
        size_t placed = (size_t)count < streamed->bytes_left ? (size_t)count : streamed->bytes_left;
        publisher_note_arrival(streamed->channel, body + placed);
        streamed->bytes_left -= placed;
        input->size += (size_t)count - placed;
    }
    return count;
}

void input_on_readable(UNUSED struct ev_loop *loop, ev_io *reader, UNUSED int events) {
    struct connection *connection = CONTAINER_OF(reader, struct connection, reader);
    ssize_t count = receive(connection);
    if (count > 0)
        meter_add(&connection->meter, COUNT_BYTES_IN, (uint64_t)count);
    if (count == 0)
        connection_destroy(connection, "the client hung up without closing it");
    else if (count < 0 && errno != EAGAIN && errno != EINTR)
        connection_destroy(connection, tls_failure(connection->tls, errno));
    else
        input_resume(connection);
}

void input_catch_up(struct connection *connection) {
    for (size_t i = 0; i < CATCH_UP_SHARES_MAX; i++) {
        if (connection->pause == PAUSE_TURN)
            backpressure_lift(connection);
        else if (connection->pause != PAUSE_NONE || receive(connection) <= 0)
            return;
        input_resume(connection);
    }
}

bool input_is_waiting(const struct connection *connection) {
    uint8_t byte;
    return connection->pause == PAUSE_NONE && recv(connection->reader.fd, &byte, 1, MSG_PEEK) == 1;
}

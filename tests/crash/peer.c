#include "peer.h"

#include <netinet/in.h>
#include <unistd.h>

#include "amqp/frame.h"
#include "amqp/reply.h"
#include "base/log.h"
#include "faults.h"
#include "machine.h"
#include "server/connection.h"

enum { READ_BYTES = 64 << 10 };

struct peer producer;
struct peer consumer;

void peer_tell(struct peer *peer, uint16_t channel, struct method method) {
    log_info("client: %s '%.*s' '%.*s' %lu, flags %u", method_name(method.id),
             BYTES_ARGS(method.texts[0]), BYTES_ARGS(method.texts[1]), method.numbers[0],
             method.flags);
    method_put(&peer->unsent, channel, &method);
}

void peer_ask(struct peer *peer, uint16_t channel, struct method method, struct request request) {
    expect(peer->asked - peer->answered < REQUESTS_MAX, "requests pile up");
    peer->requests[peer->asked++ % REQUESTS_MAX] = request;
    peer_tell(peer, channel, method);
}

static size_t begin_frame(struct buffer *out, enum frame_type type, uint16_t channel) {
    buffer_put_number(out, type, 1);
    buffer_put_number(out, channel, 2);
    return buffer_begin_long(out);
}

static void end_frame(struct buffer *out, size_t begun) {
    buffer_end_long(out, begun);
    buffer_put_number(out, FRAME_END, 1);
}

void peer_put_content(struct peer *peer, uint16_t channel, const struct properties *properties,
                      struct bytes body) {
    struct buffer *out = &peer->unsent;
    size_t begun = begin_frame(out, FRAME_HEADER, channel);
    buffer_put_number(out, CLASS_BASIC << 16, 4);
    buffer_put_number(out, body.size, 8);
    properties_put(out, properties);
    end_frame(out, begun);
    if (body.size == 0)
        return;
    begun = begin_frame(out, FRAME_BODY, channel);
    buffer_put(out, body);
    end_frame(out, begun);
}

struct bytes peer_tag(size_t subject, bool no_ack) {
    static uint8_t tag[2];
    tag[0] = (uint8_t)('A' + subject);
    tag[1] = no_ack ? '-' : '+';
    return (struct bytes){tag, sizeof tag};
}

void peer_connect(struct peer *peer) {
    int ends[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no socket pair");
    struct sockaddr_storage address = {0};
    *(struct sockaddr_in *)&address =
        (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    connection_create(ends[0], (struct sockaddr *)&address);
    peer->socket = ends[1];
    buffer_put(&peer->unsent, PROTOCOL_HEADER);
    peer_tell(peer, 0,
              (struct method){CONNECTION_START_OK,
                              .texts = {BYTES("PLAIN"), BYTES("\0guest\0guest"), BYTES("en_US")}});
    peer_tell(peer, 0, (struct method){CONNECTION_TUNE_OK, .numbers = {CHANNEL_MAX, FRAME_MAX}});
    peer_ask(peer, 0, (struct method){CONNECTION_OPEN, .texts = {BYTES("/")}}, (struct request){0});
    for (size_t channel = 1; channel <= PEER_CHANNELS; channel++)
        peer_ask(peer, channel, (struct method){.id = CHANNEL_OPEN}, (struct request){0});
}

void peer_disconnect(struct peer *peer) {
    close(peer->socket);
    buffer_free(&peer->unsent);
    buffer_free(&peer->unread);
}

bool peer_send(struct peer *peer, size_t most_bytes) {
    size_t size = peer->unsent.size < most_bytes ? peer->unsent.size : most_bytes;
    ssize_t sent = size > 0 ? send(peer->socket, peer->unsent.data, size, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_keep_rest(&peer->unsent, (size_t)sent);
    return sent > 0;
}

/* Receiving */

static bool take_frame(struct bytes *rest, struct frame *frame) {
    struct bytes whole;
    if (rest->size < FRAME_START_SIZE)
        return false;
    *frame = frame_load_start(rest->data);
    return bytes_take(rest, FRAME_OVERHEAD + frame->payload.size, &whole);
}

/* No body here needs more than one frame. */
static bool take_content(struct bytes *rest, struct arrival *arrival) {
    struct frame header;
    struct frame body = {0};
    if (!take_frame(rest, &header) ||
        (load_64(header.payload.data + 4) > 0 && !take_frame(rest, &body)))
        return false;
    expect(properties_parse(bytes_skip(header.payload, CONTENT_HEADER_SIZE), &arrival->properties),
           "a message has malformed properties");
    arrival->body = body.payload;
    return true;
}

static void on_close(struct peer *peer, const struct method *method) {
    /* As documented, basic.get fails on a page that cannot be read. */
    if (method->numbers[0] == REPLY_INTERNAL_ERROR && faults.failed_read)
        crash();
    expect(method->numbers[0] == REPLY_CONNECTION_FORCED, "the broker closed with %.*s",
           BYTES_ARGS(method->texts[0]));
    peer->told_to_close = true;
    peer_tell(peer, 0, (struct method){.id = CONNECTION_CLOSE_OK});
}

static void handle(struct peer *peer, const struct method *method, struct arrival *arrival) {
    const struct request *request = &peer->requests[peer->answered % REQUESTS_MAX];
    log_info("broker: %s %lu, flags %u", method_name(method->id), method->numbers[0],
             method->flags);
    switch (method->id) {
    case CONNECTION_START:
    case CONNECTION_TUNE:
        return;
    case CONNECTION_CLOSE:
    case CHANNEL_CLOSE:
        on_close(peer, method);
        return;
    case BASIC_ACK:
    case BASIC_NACK:
        peer->on_confirm(method);
        return;
    case BASIC_DELIVER:
        arrival->subject = method->texts[0].data[0] - 'A';
        arrival->no_ack = method->texts[0].data[1] == '-';
        peer->on_arrival(arrival);
        return;
    case BASIC_GET_OK:
        arrival->subject = request->subject;
        arrival->no_ack = request->no_ack;
        peer->on_arrival(arrival);
        break;
    default:
        break;
    }
    expect(peer->answered++ < peer->asked, "%s answers nothing", method_name(method->id));
    if (request->answered)
        request->answered(request, method);
}

static bool handle_next(struct peer *peer, struct bytes *rest) {
    struct bytes after = *rest;
    struct frame frame;
    struct method method;
    struct error error;
    if (!take_frame(&after, &frame))
        return false;
    expect(method_parse(frame.payload, &method, &error), "%s", error.text);
    struct arrival arrival = {.channel = frame.channel,
                              .tag = method.numbers[0],
                              .redelivered = method.flags & DELIVERY_REDELIVERED};
    if ((method.id == BASIC_DELIVER || method.id == BASIC_GET_OK) &&
        !take_content(&after, &arrival))
        return false;
    *rest = after;
    handle(peer, &method, &arrival);
    return true;
}

bool peer_receive(struct peer *peer) {
    static uint8_t bytes[READ_BYTES];
    size_t size_before = peer->unread.size;
    for (ssize_t count = READ_BYTES; count == READ_BYTES;) {
        count = read(peer->socket, bytes, READ_BYTES);
        if (count > 0)
            buffer_put(&peer->unread, (struct bytes){bytes, (size_t)count});
    }
    if (peer->unread.size == size_before)
        return false;
    struct bytes rest = buffer_bytes(&peer->unread);
    while (handle_next(peer, &rest))
        continue;
    buffer_keep_rest(&peer->unread, peer->unread.size - rest.size);
    return true;
}

#include "server/output.h"

#include <errno.h>
#include <sys/socket.h>

enum { PIECES_PER_CALL = 256 };

struct splice {
    size_t offset; /* in the buffer, of the byte that follows it */
    struct bytes rest;
    struct message *message;
};

static struct splice *first_splice(const struct output *output) {
    return output->splices.data ? (struct splice *)output->splices.data + output->splices_sent
                                : NULL;
}

static size_t splices_left(const struct output *output) {
    return output->splices.size / sizeof(struct splice) - output->splices_sent;
}

void output_splice(struct output *output, struct message *message, struct bytes part) {
    struct splice splice = {output->buffer.size, part, message_hold(message)};
    buffer_put(&output->splices, (struct bytes){(const uint8_t *)&splice, sizeof splice});
    output->spliced_bytes += part.size;
}

/* Fills in the pieces, and returns their number. Adds up their bytes in `size`. */
static size_t gather(const struct output *output, struct iovec *pieces, size_t *size) {
    const struct splice *splice = first_splice(output);
    size_t at = output->sent;
    size_t count = 0;
    *size = 0;
    for (size_t left = splices_left(output); count + 2 <= PIECES_PER_CALL; left--, splice++) {
        size_t end = left > 0 ? splice->offset : output->buffer.size;
        pieces[count++] = (struct iovec){output->buffer.data + at, end - at};
        *size += end - at;
        at = end;
        if (left == 0)
            break;
        pieces[count++] = (struct iovec){(void *)splice->rest.data, splice->rest.size};
        *size += splice->rest.size;
    }
    return count;
}

static void advance(struct output *output, size_t count) {
    output->total_sent += count;
    while (splices_left(output) > 0 && output->sent + count > first_splice(output)->offset) {
        struct splice *splice = first_splice(output);
        count -= splice->offset - output->sent;
        output->sent = splice->offset;
        size_t part = count < splice->rest.size ? count : splice->rest.size;
        splice->rest = bytes_skip(splice->rest, part);
        output->spliced_bytes -= part;
        count -= part;
        if (splice->rest.size == 0) {
            message_release(splice->message);
            output->splices_sent++;
        }
    }
    output->sent += count;
}

/* For a socket that never quite drains: drops what has been sent, once that is the larger part. */
static void compact(struct output *output) {
    if (output->sent < output->buffer.size / 2)
        return;
    for (size_t i = 0; i < splices_left(output); i++)
        first_splice(output)[i].offset -= output->sent;
    buffer_keep_rest(&output->buffer, output->sent);
    buffer_keep_rest(&output->splices, output->splices_sent * sizeof(struct splice));
    output->sent = 0;
    output->splices_sent = 0;
}

bool output_send(struct output *output, int socket) {
    while (output_pending(output) > 0) {
        struct iovec pieces[PIECES_PER_CALL];
        size_t size;
        struct msghdr header = {.msg_iov = pieces, .msg_iovlen = gather(output, pieces, &size)};
        ssize_t sent = header.msg_iovlen == 1 ? send(socket, pieces->iov_base, size, MSG_NOSIGNAL)
                                              : sendmsg(socket, &header, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        advance(output, (size_t)sent);
        if ((size_t)sent < size) {
            compact(output);
            return true;
        }
    }
    output_clear(output);
    return true;
}

void output_clear(struct output *output) {
    for (size_t i = 0; i < splices_left(output); i++)
        message_release(first_splice(output)[i].message);
    size_t size = output->buffer.size;
    buffer_free(&output->buffer);
    buffer_free(&output->splices);
    *output = (struct output){.usual_size = size + size / 4, .total_sent = output->total_sent};
}

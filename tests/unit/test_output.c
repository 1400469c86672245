/* server/output against one flat buffer, through a socket that takes little at a time. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/output.h"
#include "support.h"

struct stream {
    struct output output;
    int sender;
    int receiver;
    struct buffer expected;
    size_t received;
};

static bool send_some(struct stream *stream) {
    return output_send(&stream->output, stream->sender, output_end(&stream->output));
}

static struct stream stream_open(void) {
    int ends[2];
    int size = 1; /* which the kernel raises to its minimum */
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), errno);
    assert_return_code(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof size), errno);
    return (struct stream){.sender = ends[0], .receiver = ends[1]};
}

static void stream_close(struct stream *stream) {
    close(stream->sender);
    close(stream->receiver);
    buffer_free(&stream->expected);
}

static void put_copied(struct stream *stream, size_t size) {
    struct bytes view = any_bytes(size);
    buffer_put(output_buffer(&stream->output), view);
    buffer_put(&stream->expected, view);
}

/* Splices a body in parts, as frames do. Only the output holds the message afterwards. */
static void put_spliced(struct stream *stream, size_t size, size_t part_max) {
    struct message *message = message_create(&(struct envelope){0}, size);
    struct bytes rest = message_body(message);
    store_bytes((uint8_t *)rest.data, any_bytes(size));
    while (rest.size > 0) {
        struct bytes part = {rest.data, rest.size < part_max ? rest.size : part_max};
        rest = bytes_skip(rest, part.size);
        output_splice(&stream->output, message, part);
        buffer_put(&stream->expected, part);
        put_copied(stream, 1 + any_size(3));
    }
    message_release(message);
}

static void send_and_receive(struct stream *stream, size_t size_max) {
    static uint8_t data[ANY_BYTES_MAX];
    assert_true(send_some(stream));
    assert_int_equal(stream->output.total_sent + output_pending(&stream->output),
                     stream->expected.size);
    ssize_t size = read(stream->receiver, data, size_max);
    if (size < 0) {
        assert_int_equal(errno, EAGAIN);
        assert_int_equal(stream->received, stream->expected.size);
        return;
    }
    assert_in_range(size, 1, stream->expected.size - stream->received);
    assert_memory_equal(data, stream->expected.data + stream->received, size);
    stream->received += (size_t)size;
}

static void drain(struct stream *stream) {
    while (stream->received < stream->expected.size)
        send_and_receive(stream, ANY_BYTES_MAX);
}

static void bytes_arrive_in_order_however_the_socket_cuts_them(UNUSED void **state) {
    struct stream stream = stream_open();
    for (size_t step = 0; step < 10000; step++) {
        if (one_in(3))
            put_copied(&stream, any_size(13));
        if (one_in(4))
            put_spliced(&stream, 1 + any_size(15), 64 + any_size(14));
        send_and_receive(&stream, 1 + any_size(15));
        if (one_in(200))
            drain(&stream);
    }
    drain(&stream);
    stream_close(&stream);
}

static void more_splices_than_one_call_takes(UNUSED void **state) {
    struct stream stream = stream_open();
    for (size_t count = 1; count < 600; count++) {
        put_spliced(&stream, count, 1);
        drain(&stream);
    }
    stream_close(&stream);
}

static void a_socket_that_never_drains_keeps_the_buffer_small(UNUSED void **state) {
    struct stream stream = stream_open();
    while (stream.received < 4 * MIB) {
        while (output_pending(&stream.output) < 64 * KIB) {
            put_copied(&stream, 500);
            put_spliced(&stream, 100, 100);
        }
        send_and_receive(&stream, 4 * KIB);
        assert_in_range(stream.output.buffer.capacity + stream.output.splices.capacity, 0, MIB / 2);
    }
    drain(&stream);
    stream_close(&stream);
}

static void a_failed_socket_is_reported_and_clearing_lets_messages_go(UNUSED void **state) {
    struct stream stream = stream_open();
    put_spliced(&stream, ANY_BYTES_MAX, 100);
    send_and_receive(&stream, 1);
    assert_return_code(shutdown(stream.receiver, SHUT_RDWR), errno);
    assert_false(send_some(&stream));
    assert_int_equal(errno, EPIPE);
    output_clear(&stream.output);
    assert_int_equal(output_pending(&stream.output), 0);
    stream_close(&stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(bytes_arrive_in_order_however_the_socket_cuts_them),
        SEEDED_TEST(more_splices_than_one_call_takes),
        SEEDED_TEST(a_socket_that_never_drains_keeps_the_buffer_small),
        SEEDED_TEST(a_failed_socket_is_reported_and_clearing_lets_messages_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

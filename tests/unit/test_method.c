/* amqp/method: every method survives a round trip, and no other length of it is accepted. */
#include "amqp/frame.h"
#include "amqp/method.h"
#include "amqp/reply.h"
#include "support.h"

enum { METHOD_COUNT = 66, ID_PART_MAX = 128 };

static struct bytes payload_of(const struct buffer *frame) {
    return (struct bytes){frame->data + FRAME_START_SIZE, frame->size - FRAME_OVERHEAD};
}

static struct method any_method(uint32_t id) {
    struct method method = {.id = id, .flags = (uint8_t)any_number(), .table = BYTES("\1xt\1")};
    for (size_t i = 0; i < COUNT_OF(method.numbers); i++)
        method.numbers[i] = any_number();
    for (size_t i = 0; i < COUNT_OF(method.texts); i++)
        method.texts[i] = any_bytes(any_size(8));
    return method;
}

static void check_refused(struct bytes payload, enum reply_code code) {
    struct method method;
    struct error error;
    assert_false(method_parse(payload, &method, &error));
    assert_int_equal(error.code, code);
    assert_int_equal(method.id, payload.size >= 4 ? load_32(payload.data) : METHOD_NONE);
}

static void check_round_trip(uint32_t id) {
    struct method method = any_method(id);
    uint16_t channel = (uint16_t)any_number();
    struct buffer frame = {0};
    struct buffer again = {0};
    struct error error;
    method_put(&frame, channel, &method);
    struct bytes payload = payload_of(&frame);
    assert_true(method_parse(payload, &method, &error));
    method_put(&again, channel, &method);
    assert_bytes_equal(buffer_bytes(&again), buffer_bytes(&frame));

    for (size_t size = 0; size < payload.size; size++) {
        struct bytes cut = copy_start(payload, size);
        check_refused(cut, REPLY_FRAME_ERROR);
        memory_free_bytes(cut);
    }
    check_refused((struct bytes){payload.data, payload.size + 1}, REPLY_FRAME_ERROR);
    buffer_free(&frame);
    buffer_free(&again);
}

/* The count shows that the binary search misses no row, as it would of a table out of order. */
static void every_id_is_either_a_whole_method_or_refused(UNUSED void **state) {
    size_t known = 0;
    for (uint32_t i = 0; i < ID_PART_MAX * ID_PART_MAX; i++) {
        uint32_t id = METHOD_ID(i / ID_PART_MAX, i % ID_PART_MAX);
        uint8_t wire[4];
        store_32(wire, id);
        if (strcmp(method_name(id), "none") == 0) {
            check_refused((struct bytes){wire, sizeof wire}, REPLY_COMMAND_INVALID);
            continue;
        }
        known++;
        for (size_t round = 0; round < 20; round++)
            check_round_trip(id);
    }
    assert_int_equal(known, METHOD_COUNT);
}

static void fields_land_where_the_specification_has_them(UNUSED void **state) {
    struct bytes wire = BYTES("\1\1\2\0\0\0\x16"
                              "\0\x3C\0\x47\1\2\3\4\5\6\7\x08\1\1x\2ky\0\0\1\0\xCE");
    struct method method;
    struct error error;
    struct buffer frame = {0};
    assert_true(method_parse(frame_load_start(wire.data).payload, &method, &error));
    assert_string_equal(method_name(method.id), "basic.get-ok");
    assert_int_equal(method.numbers[0], 0x0102030405060708);
    assert_int_equal(method.flags, DELIVERY_REDELIVERED);
    assert_bytes_equal(method.texts[0], BYTES("x"));
    assert_bytes_equal(method.texts[1], BYTES("ky"));
    assert_int_equal(method.numbers[1], 256);
    method_put(&frame, 0x0102, &method);
    assert_bytes_equal(buffer_bytes(&frame), wire);
    buffer_free(&frame);
}

static void a_malformed_table_is_refused(UNUSED void **state) {
    struct buffer frame = {0};
    method_put(&frame, 1, &(struct method){.id = QUEUE_DECLARE, .table = BYTES("\1x?")});
    check_refused(payload_of(&frame), REPLY_FRAME_ERROR);
    buffer_free(&frame);
}

static void only_no_wait_silences_the_answer(UNUSED void **state) {
    static const struct {
        uint32_t id;
        size_t no_wait_bit;
    } requests[] = {
        {EXCHANGE_DECLARE, 4}, {EXCHANGE_DELETE, 1}, {EXCHANGE_BIND, 0}, {QUEUE_DECLARE, 4},
        {QUEUE_BIND, 0},       {QUEUE_PURGE, 0},     {QUEUE_DELETE, 2},  {BASIC_CONSUME, 3},
        {BASIC_CANCEL, 0},     {CONFIRM_SELECT, 0},
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        for (size_t bit = 0; bit < 8; bit++) {
            struct method request = {.id = requests[i].id, .flags = 1U << bit};
            assert_int_equal(method_answer(&request),
                             bit == requests[i].no_wait_bit ? METHOD_NONE : request.id + 1);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(every_id_is_either_a_whole_method_or_refused),
        SEEDED_TEST(fields_land_where_the_specification_has_them),
        SEEDED_TEST(a_malformed_table_is_refused),
        SEEDED_TEST(only_no_wait_silences_the_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

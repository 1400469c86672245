/* base/bytes against memcmp and memcpy, and base/buffer against a fixed array. */
#include "support.h"

enum { SIZE_TRIED_MAX = 80, MARGIN = 32 };

static struct {
    uint8_t data[1 << 16];
    size_t size;
} model;

static void equality_and_order_see_every_byte(UNUSED void **state) {
    for (size_t size = 0; size <= SIZE_TRIED_MAX; size++) {
        struct bytes longer = any_bytes(size + 1);
        struct bytes view = {longer.data, size};
        struct bytes copy = memory_copy_bytes(view);
        assert_true(bytes_equal(view, copy) && bytes_compare(view, copy) == 0);
        assert_true(!bytes_equal(copy, longer) && bytes_compare(copy, longer) < 0);
        assert_true(bytes_start_with(longer, copy) && !bytes_start_with(copy, longer));
        for (size_t at = 0; at < size; at++) {
            uint8_t *byte = (uint8_t *)copy.data + at;
            *byte ^= 1U << any_below(8);
            assert_false(bytes_equal(view, copy) || bytes_start_with(longer, copy));
            assert_int_equal(bytes_compare(view, copy) < 0, view.data[at] < *byte);
            *byte = view.data[at];
        }
        memory_free_bytes(copy);
    }
}

static void storing_writes_the_view_and_nothing_else(UNUSED void **state) {
    for (size_t size = 0; size <= SIZE_TRIED_MAX; size++) {
        for (size_t offset = 0; offset < MARGIN; offset++) {
            uint8_t stored[SIZE_TRIED_MAX + 2 * MARGIN] = {0};
            uint8_t expected[sizeof stored] = {0};
            struct bytes view = any_bytes(size);
            struct bytes copy = memory_copy_bytes(view);
            memcpy(expected + offset, view.data, size);
            assert_ptr_equal(store_bytes(stored + offset, copy), stored + offset + size);
            assert_memory_equal(stored, expected, sizeof stored);
            memory_free_bytes(copy);
        }
    }
}

static void numbers_are_big_endian(UNUSED void **state) {
    static const uint8_t wire[] = {0x81, 0x82, 3, 0x84, 5, 6, 7, 0x88, 9, 10, 11, 12, 13, 14, 15};
    uint8_t stored[sizeof wire];
    uint8_t *end = store_32(store_16(store_8(stored, 0x81), 0x8203), 0x84050607);
    assert_ptr_equal(store_64(end, 0x88090A0B0C0D0E0F), stored + sizeof stored);
    assert_memory_equal(stored, wire, sizeof wire);
    assert_int_equal(load_16(wire + 1), 0x8203);
    assert_int_equal(load_32(wire + 3), 0x84050607);
    assert_int_equal(load_64(wire + 7), 0x88090A0B0C0D0E0F);
    assert_int_equal(load_number((struct bytes){wire, 3}), 0x818203);
}

/* A `width` of 0 appends no number. */
static void model_put(uint64_t number, size_t width, struct bytes view) {
    while (width-- > 0)
        model.data[model.size++] = (uint8_t)(number >> 8 * width);
    for (size_t i = 0; i < view.size; i++)
        model.data[model.size++] = view.data[i];
}

static void put_anything(struct buffer *buffer) {
    struct bytes view = any_bytes(any_size(11));
    size_t choice = any_below(5);
    if (choice == 0) {
        buffer_put(buffer, view);
        model_put(0, 0, view);
    } else if (choice == 1) {
        view.size %= UINT8_MAX + 1;
        buffer_put_short(buffer, view);
        model_put(view.size, 1, view);
    } else if (choice == 2) {
        buffer_put_long(buffer, view);
        model_put(view.size, 4, view);
    } else if (choice == 3) {
        size_t begun = buffer_begin_long(buffer);
        buffer_put(buffer, view);
        buffer_end_long(buffer, begun);
        model_put(view.size, 4, view);
    } else {
        uint64_t number = any_number();
        size_t width = 1 + any_below(8);
        buffer_put_number(buffer, number, width);
        model_put(number, width, BYTES(""));
    }
}

static void a_buffer_holds_what_was_put_and_kept(UNUSED void **state) {
    struct buffer buffer = {0};
    for (size_t step = 0; step < 20000; step++) {
        put_anything(&buffer);
        while (one_in(20) || model.size > sizeof model.data / 2) {
            size_t dropped = one_in(3) ? model.size : any_below(model.size + 1);
            buffer_keep_rest(&buffer, dropped);
            model.size -= dropped;
            memmove(model.data, model.data + dropped, model.size);
            assert_int_equal(buffer.capacity, model.size);
        }
        assert_bytes_equal(buffer_bytes(&buffer), ((struct bytes){model.data, model.size}));
    }
    buffer_free(&buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(equality_and_order_see_every_byte),
        SEEDED_TEST(storing_writes_the_view_and_nothing_else),
        SEEDED_TEST(numbers_are_big_endian),
        SEEDED_TEST(a_buffer_holds_what_was_put_and_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

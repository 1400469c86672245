/* base/memory: a block is large enough, is nobody else's, and is counted until it is freed. */
#include <malloc.h>

#include "support.h"

struct block {
    uint8_t *data;
    size_t size;
    uint8_t filler;
};

static void check_size(size_t size) {
    void *block = memory_alloc(size);
    assert_true(malloc_usable_size(block) >= memory_used);
    assert_in_range(memory_used, size, size + size / 8 + 16);
    memory_free(block, size);
    assert_int_equal(memory_used, 0);
}

/* Sizes rise, so two classes that shared a list would hand out the smaller one's block. */
static void size_classes_neither_overlap_nor_fall_short(UNUSED void **state) {
    for (size_t size = 0; size < 4 * KIB; size++)
        check_size(size);
    for (size_t power = 4 * KIB; power <= 2 * MIB; power *= 2) {
        memory_trim(); /* a full cache would keep nothing */
        check_size(power);
        for (size_t size = power; size < 2 * power; size += power / 16) {
            check_size(size + 1);
            check_size(size + power / 16);
        }
    }
}

static bool is_filled(const uint8_t *data, size_t size, uint8_t filler) {
    return size == 0 || (data[0] == filler && memcmp(data, data + 1, size - 1) == 0);
}

static void change(struct block *block) {
    size_t size = one_in(100) ? MIB - 1 + any_size(4) : any_size(17);
    if (one_in(2)) {
        block->data = memory_resize(block->data, block->size, size);
        assert_true(is_filled(block->data, size < block->size ? size : block->size, block->filler));
    } else {
        memory_free(block->data, block->size);
        block->data = memory_alloc_zeroed(size);
        assert_true(is_filled(block->data, size, 0));
    }
    block->size = size;
    block->filler = (uint8_t)any_number();
    memset(block->data, block->filler, size);
}

static void blocks_keep_their_contents(UNUSED void **state) {
    struct block blocks[200] = {0};
    for (size_t step = 0; step < 10000; step++) {
        struct block *block = &ANY_OF(blocks);
        assert_true(is_filled(block->data, block->size, block->filler));
        change(block);
        if (one_in(2000))
            memory_trim();
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        memory_free(blocks[i].data, blocks[i].size);
}

static void large_blocks_are_counted_as_they_grow_and_shrink(UNUSED void **state) {
    static const size_t sizes[] = {MIB, MIB + 1, 3 * MIB, 2 * MIB, MIB};
    uint8_t *block = memory_alloc(sizes[0]);
    memset(block, 'm', MIB);
    for (size_t i = 1; i < COUNT_OF(sizes); i++) {
        block = memory_resize(block, sizes[i - 1], sizes[i]);
        assert_int_equal(memory_used, sizes[i]);
        assert_true(is_filled(block, MIB, 'm'));
    }
    memory_free(block, MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(size_classes_neither_overlap_nor_fall_short),
        SEEDED_TEST(blocks_keep_their_contents),
        SEEDED_TEST(large_blocks_are_counted_as_they_grow_and_shrink),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What all unit tests share: cmocka, seeded chance and a check for leaks. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/memory.h"

/* A test that starts from the seed, and fails unless memory_used is 0 at its end. The seed is 1,
 * or the number in MOONHARE_SEED. It also seeds the maps, so a failure repeats exactly. */
#define SEEDED_TEST(test) cmocka_unit_test_setup_teardown(test, seeded_set_up, seeded_tear_down)
int seeded_set_up(void **state);
int seeded_tear_down(void **state);

uint64_t any_number(void);
size_t any_below(size_t limit);
/* Below 2 to the power of `bits`, with each order of magnitude about as likely. */
size_t any_size(size_t bits);
#define ANY_OF(array) ((array)[any_below(COUNT_OF(array))])

static inline bool one_in(size_t count) {
    return any_below(count) == 0;
}

/* A view of static memory that never changes. `size` is at most ANY_BYTES_MAX. */
enum { ANY_BYTES_MAX = 1 << 16 };
struct bytes any_bytes(size_t size);

/* Does not rely on bytes_equal, which is under test itself. */
bool same_bytes(struct bytes a, struct bytes b);
#define assert_bytes_equal(a, b) assert_true(same_bytes(a, b))

/* The first `size` bytes in a block of their own, so that AddressSanitizer sees a read past them.
 * The caller gives it to memory_free_bytes. */
struct bytes copy_start(struct bytes view, size_t size);

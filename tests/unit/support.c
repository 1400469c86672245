#include "support.h"

#include <stdlib.h>

#include "base/map.h"

static uint64_t seed;
static uint64_t draws;
static uint8_t noise[2 * ANY_BYTES_MAX];

int seeded_set_up(UNUSED void **state) {
    const char *text = getenv("MOONHARE_SEED");
    seed = text ? strtoull(text, NULL, 10) : 1;
    map_seed = seed;
    draws = 0;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)any_number();
    return 0;
}

int seeded_tear_down(UNUSED void **state) {
    memory_trim();
    assert_int_equal(memory_used, 0);
    return 0;
}

uint64_t any_number(void) {
    draws++;
    return XXH3_64bits_withSeed(&draws, sizeof draws, seed);
}

size_t any_below(size_t limit) {
    return any_number() % limit;
}

size_t any_size(size_t bits) {
    return any_below((size_t)1 << any_below(bits + 1));
}

struct bytes any_bytes(size_t size) {
    assert_in_range(size, 0, ANY_BYTES_MAX);
    return (struct bytes){noise + any_below(ANY_BYTES_MAX), size};
}

bool same_bytes(struct bytes a, struct bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

struct bytes copy_start(struct bytes view, size_t size) {
    return memory_copy_bytes((struct bytes){view.data, size});
}

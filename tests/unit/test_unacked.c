/* server/unacked against an array of flags, by tag. */
#include "server/unacked.h"
#include "support.h"

enum { TAGS = 6000, NO_TAG = 0 };

static bool present[TAGS];

static void add(struct unacked *unacked, uint64_t tag) {
    static struct page page;
    *unacked_add(unacked) = (struct delivery){.tag = tag, .place.page = &page};
}

static uint64_t tag_of(const struct delivery *delivery) {
    return delivery ? delivery->tag : NO_TAG;
}

static uint64_t model_seek(uint64_t tag, uint64_t last_tag) {
    while (tag <= last_tag && !present[tag])
        tag++;
    return tag <= last_tag ? tag : NO_TAG;
}

/* Removes while it walks, as an acknowledgement of many does. */
static void remove_run(struct unacked *unacked, uint64_t from, size_t count, uint64_t last_tag) {
    struct delivery *delivery = unacked_seek(unacked, from);
    assert_int_equal(tag_of(delivery), model_seek(from, last_tag));
    while (delivery && count-- > 0) {
        struct delivery *next = unacked_next(unacked, delivery);
        uint64_t tag = delivery->tag;
        present[tag] = false;
        unacked_remove(unacked, delivery);
        assert_int_equal(tag_of(next), model_seek(tag, last_tag));
        delivery = next;
    }
}

static void check(const struct unacked *unacked, uint64_t last_tag) {
    size_t count = 0;
    for (uint64_t tag = 0; tag <= last_tag + 1; tag++) {
        assert_int_equal(tag_of(unacked_find(unacked, tag)), present[tag] ? tag : NO_TAG);
        count += present[tag];
    }
    assert_null(unacked_find(unacked, UINT64_MAX));
    assert_int_equal(unacked->count, count);
}

static void agrees_with_the_model_in_any_order(UNUSED void **state) {
    for (size_t adds_per_removal = 1; adds_per_removal <= 16; adds_per_removal *= 2) {
        struct unacked unacked = {0};
        uint64_t tag = 0;
        while (tag < TAGS - 10) {
            tag += one_in(10) ? 1 + any_below(5) : 1; /* deliveries without an ack use up tags */
            add(&unacked, tag);
            present[tag] = true;
            if (one_in(adds_per_removal))
                remove_run(&unacked, one_in(2) ? 0 : any_below(tag + 2), any_size(4), tag);
            if (one_in(100))
                check(&unacked, tag);
        }
        remove_run(&unacked, 0, TAGS, tag);
        check(&unacked, tag);
        assert_int_equal(memory_used, 0);
    }
}

static void a_forgotten_delivery_costs_one_slot(UNUSED void **state) {
    struct unacked unacked = {0};
    add(&unacked, 1);
    for (uint64_t tag = 2; tag < TAGS; tag++) {
        add(&unacked, tag);
        unacked_remove(&unacked, unacked_find(&unacked, tag));
        assert_in_range(memory_used, 1, 16 * sizeof(struct delivery));
    }
    unacked_remove(&unacked, unacked_find(&unacked, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(agrees_with_the_model_in_any_order),
        SEEDED_TEST(a_forgotten_delivery_costs_one_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

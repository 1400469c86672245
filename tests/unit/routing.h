/* A broker without a server, for tests of exchange types. Its queues are known by number. */
#pragma once

#include "support.h"

enum { QUEUE_COUNT = 64 };

/* A seeded test with a broker of its own. */
#define ROUTING_TEST(test) cmocka_unit_test_setup_teardown(test, routing_set_up, routing_tear_down)
int routing_set_up(void **state);
int routing_tear_down(void **state);

/* Binds or unbinds, which has to succeed. */
void set_bound(const char *exchange, size_t queue, struct bytes key, struct bytes arguments,
               bool bound);

/* Routes a message, and returns a bit for each queue that it reached; none may be reached twice. */
uint64_t queues_reached(const char *exchange, struct bytes key, struct bytes headers);

static inline uint64_t queue_bit(size_t queue) {
    return (uint64_t)1 << queue;
}

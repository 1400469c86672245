/* Routing: from an exchange, through chains and alternates, to the set of queues for a message.
 * A destination is stamped when it is reached, so each counts once and cycles end. */
#pragma once

#include "base/turn.h"
#include "base/vector.h"
#include "broker/binding.h"
#include "broker/message.h"

struct route {
    /* What an exchange type reads. */
    const struct message *message;
    struct bytes key; /* the routing key, or one from CC or BCC */

    uint64_t stamp;
    size_t matches;           /* at the current exchange */
    struct vector reached[2]; /* of struct destination, by kind */
};

static ALWAYS_INLINE void route_reach(struct route *route, struct destination *destination) {
    route->matches++;
    if (destination->route_stamp == route->stamp)
        return;
    destination->route_stamp = route->stamp;
    vector_push(&route->reached[destination->kind], destination);
}

/* For exchange types: the message goes wherever this binding of the current exchange leads. */
static ALWAYS_INLINE void route_deliver(struct route *route, const struct binding *binding) {
    route_reach(route, binding->destination);
}

/* Returns the queues reached, as `struct destination *`, or NULL if an exchange type failed.
 * It enqueues nothing. The caller may change the vector, which lasts until the next call. */
struct vector *route_message(struct exchange *exchange, const struct message *message,
                             struct error *error);

/* The type of the nameless exchange, to which every queue is bound by its name. */
extern const struct exchange_type default_exchange_type;

/* Frees what routing keeps between messages. */
void route_deinit(void);

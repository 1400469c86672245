#include "broker/route.h"

#include "amqp/table.h"

static struct route current;

static bool default_declare(UNUSED const struct exchange_type *type,
                            const struct exchange *exchange, UNUSED enum occasion occasion,
                            void **state, UNUSED struct error *error) {
    *state = exchange->destination.vhost;
    return true;
}

static void default_destroy(UNUSED void *state) {
}

static bool default_route(void *vhost, struct route *route, UNUSED struct error *error) {
    struct destination *queue = destination_find(vhost, DESTINATION_QUEUE, route->key);
    if (queue)
        route_reach(route, queue);
    return true;
}

const struct exchange_type default_exchange_type = {
    .name = "direct",
    .routes_copies = true,
    .declare = default_declare,
    .destroy = default_destroy,
    .route = default_route,
};

static bool route_by_keys(const struct exchange *exchange, struct bytes keys, struct error *error) {
    for (struct field key; array_next(&keys, &key);) {
        current.key = key.value;
        turn_spend(1);
        if (key.type == FIELD_STRING && !exchange->type->route(exchange->state, &current, error))
            return false;
    }
    return true;
}

static COLD bool route_copies(const struct exchange *exchange, struct error *error) {
    struct field copies;
    if (table_find(message_headers(current.message), BYTES("CC"), &copies) &&
        !route_by_keys(exchange, copies.value, error))
        return false;
    return route_by_keys(exchange, message_hidden_keys(current.message), error);
}

static ALWAYS_INLINE bool route_through(const struct exchange *exchange, struct error *error) {
    current.key = message_routing_key(current.message);
    current.matches = 0;
    if (!exchange->type->route(exchange->state, &current, error))
        return false;
    if (unlikely(current.message->flags & MESSAGE_HAS_COPIES) && exchange->type->routes_copies &&
        !route_copies(exchange, error))
        return false;
    if (unlikely(current.matches == 0 && exchange->alternate.size > 0)) {
        struct exchange *alternate =
            exchange_find(exchange->destination.vhost, exchange->alternate);
        if (alternate)
            route_reach(&current, &alternate->destination);
    }
    turn_spend(current.matches);
    return true;
}

struct vector *route_message(struct exchange *exchange, const struct message *message,
                             struct error *error) {
    struct vector *waiting = &current.reached[DESTINATION_EXCHANGE];
    current.message = message;
    current.reached[DESTINATION_QUEUE].count = 0;
    waiting->count = 0;
    exchange->destination.route_stamp = ++current.stamp;
    while (route_through(exchange, error)) {
        if (likely(waiting->count == 0))
            return &current.reached[DESTINATION_QUEUE];
        exchange = exchange_of(waiting->items[--waiting->count]);
    }
    return NULL;
}

void route_deinit(void) {
    vector_free(&current.reached[DESTINATION_QUEUE]);
    vector_free(&current.reached[DESTINATION_EXCHANGE]);
}

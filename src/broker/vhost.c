#include "broker/vhost.h"

#include <assert.h>

#include "amqp/reply.h"
#include "broker/broker.h"
#include "broker/exchange.h"
#include "broker/queue.h"
#include "broker/route.h"
#include "broker/work.h"

static const struct {
    const char *name;
    const char *type;
    bool internal;
} standard_exchanges[] = {
    {"amq.direct", "direct", false}, {"amq.fanout", "fanout", false},
    {"amq.topic", "topic", false},   {"amq.headers", "headers", false},
    {"amq.match", "headers", false}, {"amq.rabbitmq.trace", "topic", true},
};

static void create_standard(struct vhost *vhost, const struct exchange_type *type, const char *name,
                            bool internal) {
    struct exchange_declaration declaration = {.name = bytes_of(name),
                                               .type = bytes_of(type->name),
                                               .durable = true,
                                               .internal = internal};
    struct error error;
    struct exchange *created = exchange_create(vhost, type, &declaration, OCCASION_REPLAY, &error);
    assert(created);
}

struct vhost *vhost_create(struct bytes name) {
    struct vhost *vhost = memory_alloc_zeroed(sizeof *vhost);
    map_add(&broker.vhosts, &vhost->node, memory_copy_bytes(name));
    create_standard(vhost, &default_exchange_type, "", false);
    for (size_t i = 0; i < COUNT_OF(standard_exchanges); i++)
        create_standard(vhost, exchange_type_find(bytes_of(standard_exchanges[i].type)),
                        standard_exchanges[i].name, standard_exchanges[i].internal);
    return vhost;
}

/* Deleting changes the map, so its nodes are listed first. */
static void destroy_all(struct map *destinations) {
    struct vector all = {0};
    map_for_each (node, destinations)
        vector_push(&all, CONTAINER_OF(node, struct destination, node));
    for (size_t i = 0; i < all.count; i++) {
        struct destination *destination = all.items[i];
        if (destination->kind == DESTINATION_QUEUE)
            queue_destroy(queue_of(destination));
        else
            exchange_destroy(exchange_of(destination), OCCASION_REPLAY);
    }
    vector_free(&all);
}

void vhost_delete(struct vhost *vhost) {
    destroy_all(&vhost->exchanges);
    destroy_all(&vhost->queues);
    work_finish(); /* what is left of it still names the vhost */
    map_remove(&broker.vhosts, &vhost->node);
    memory_free_bytes(vhost->node.key);
    memory_free(vhost, sizeof *vhost);
}

struct vhost *vhost_find(struct bytes name) {
    struct map_node *node = map_find(&broker.vhosts, name);
    return node ? CONTAINER_OF(node, struct vhost, node) : NULL;
}

static struct map *map_of(struct vhost *vhost, enum destination_kind kind) {
    return kind == DESTINATION_QUEUE ? &vhost->queues : &vhost->exchanges;
}

struct destination *destination_next(enum destination_kind kind, const struct destination *last) {
    struct map_node *host = last ? &last->vhost->node : map_next(&broker.vhosts, NULL);
    for (; host; host = map_next(&broker.vhosts, host), last = NULL) {
        struct map_node *node = map_next(map_of(CONTAINER_OF(host, struct vhost, node), kind),
                                         last ? &last->node : NULL);
        if (node)
            return CONTAINER_OF(node, struct destination, node);
    }
    return NULL;
}

void destination_init(struct destination *destination, struct vhost *vhost,
                      enum destination_kind kind, struct bytes name) {
    *destination =
        (struct destination){.node.key = memory_copy_bytes(name), .vhost = vhost, .kind = kind};
    list_init(&destination->incoming);
}

void destination_add(struct destination *destination) {
    map_add(map_of(destination->vhost, destination->kind), &destination->node,
            destination->node.key);
}

void destination_remove(struct destination *destination) {
    map_remove(map_of(destination->vhost, destination->kind), &destination->node);
}

void destination_deinit(struct destination *destination) {
    assert(list_is_empty(&destination->incoming));
    memory_free_bytes(destination->node.key);
}

struct destination *destination_require(const struct vhost *vhost, enum destination_kind kind,
                                        struct bytes name, struct error *error) {
    struct destination *destination = destination_find(vhost, kind, name);
    if (!destination)
        error_format(error, REPLY_NOT_FOUND, "no " OBJECT_FORMAT, OBJECT_ARGS(kind, name, vhost));
    return destination;
}

bool destination_check_new_name(enum destination_kind kind, struct bytes name,
                                struct error *error) {
    if (bytes_start_with(name, BYTES("amq.")))
        return error_set(error, REPLY_ACCESS_REFUSED,
                         "%s name '%.*s' contains reserved prefix 'amq.*'",
                         destination_kind_name(kind), BYTES_ARGS(name));
    return true;
}

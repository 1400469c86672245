/* The types in use, and their replacement: prepare every exchange's new state beside the old one,
 * and then either swap them all or throw them all away. */
#include "broker/exchange_type.h"

#include "amqp/reply.h"
#include "broker/binding.h"
#include "broker/broker.h"
#include "broker/route.h"

/* An exchange's other self: at first the new one, and after the swap the old one. */
struct understudy {
    struct exchange *exchange;
    const struct exchange_type *type;
    void *state;
    struct vector handles; /* in the order of the exchange's bindings */
};

static struct vector types_in_use;

static const struct exchange_type *find_in(const struct vector *types, struct bytes name) {
    for (size_t i = 0; i < types->count; i++) {
        const struct exchange_type *type = types->items[i];
        if (bytes_equal(bytes_of(type->name), name))
            return type;
    }
    return NULL;
}

const struct exchange_type *exchange_type_find(struct bytes name) {
    return find_in(&types_in_use, name);
}

void exchange_types_clear(void) {
    vector_free(&types_in_use);
}

static bool replay_bindings(struct understudy *understudy, struct error *error) {
    const struct exchange *exchange = understudy->exchange;
    list_for_each (link, &exchange->bindings) {
        const struct binding *binding = CONTAINER_OF(link, struct binding, source_link);
        void *handle = NULL;
        if (!understudy->type->bind(understudy->state, binding, OCCASION_REPLAY, &handle, error))
            return error_set(error, error->code, "binding '%.*s' of " OBJECT_FORMAT ": %s",
                             BYTES_ARGS(binding->key), DESTINATION_ARGS(&exchange->destination),
                             error->text);
        vector_push(&understudy->handles, handle);
    }
    return true;
}

static bool prepare(struct exchange *exchange, const struct vector *types,
                    struct vector *understudies, struct error *error) {
    const struct exchange_type *type = find_in(types, bytes_of(exchange->type->name));
    if (type == exchange->type || exchange->type == &default_exchange_type)
        return true;
    if (!type)
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "exchange type '%s' would be gone, but " OBJECT_FORMAT " uses it",
                         exchange->type->name, DESTINATION_ARGS(&exchange->destination));
    void *state = NULL;
    if (!type->declare(type, exchange, OCCASION_REPLAY, &state, error))
        return error_set(error, error->code, OBJECT_FORMAT ": %s",
                         DESTINATION_ARGS(&exchange->destination), error->text);
    struct understudy *understudy = memory_alloc(sizeof *understudy);
    *understudy = (struct understudy){exchange, type, state, {0}};
    vector_push(understudies, understudy);
    return replay_bindings(understudy, error);
}

static bool prepare_all(const struct vector *types, struct vector *understudies,
                        struct error *error) {
    map_for_each (vhost_node, &broker.vhosts) {
        map_for_each (node, &CONTAINER_OF(vhost_node, struct vhost, node)->exchanges) {
            if (!prepare(CONTAINER_OF(node, struct exchange, destination.node), types, understudies,
                         error))
                return false;
        }
    }
    return true;
}

static void swap_pointers(void **a, void **b) {
    void *was_a = *a;
    *a = *b;
    *b = was_a;
}

static void swap(struct understudy *understudy) {
    struct exchange *exchange = understudy->exchange;
    const struct exchange_type *old_type = exchange->type;
    exchange->type = understudy->type;
    understudy->type = old_type;
    swap_pointers(&exchange->state, &understudy->state);
    void **handle = understudy->handles.items;
    list_for_each (link, &exchange->bindings)
        swap_pointers(&CONTAINER_OF(link, struct binding, source_link)->handle, handle++);
}

static void dismiss(struct understudy *understudy) {
    for (size_t i = understudy->handles.count; i-- > 0;)
        understudy->type->unbind(understudy->state, understudy->handles.items[i], OCCASION_REPLAY);
    understudy->type->destroy(understudy->state);
    vector_free(&understudy->handles);
    memory_free(understudy, sizeof *understudy);
}

bool exchange_types_replace(const struct vector *types, struct error *error) {
    struct vector understudies = {0};
    bool prepared = prepare_all(types, &understudies, error);
    for (size_t i = 0; i < understudies.count; i++) {
        if (prepared)
            swap(understudies.items[i]);
        dismiss(understudies.items[i]);
    }
    vector_free(&understudies);
    if (!prepared)
        return false;
    types_in_use.count = 0;
    for (size_t i = 0; i < types->count; i++)
        vector_push(&types_in_use, types->items[i]);
    return true;
}

/* A plugin's exchange types, on the interface that the built-in ones have.
 *
 * Each exchange and binding is one block: what the host needs, what the plugin is shown, and the
 * plugin's state. Unbinding leaves a hole in the exchange's array of bindings, and holes are closed
 * when the array is read or is mostly holes: so it keeps its order at a constant cost. */
#include <stdalign.h>

#include "base/memory.h"
#include "broker/keystore.h"
#include "broker/route.h"
#include "plugin/host.h"

struct plugin_type {
    struct part part;
    struct exchange_type type;
    mh_exchange_type given;
    char name[SHORT_STRING_MAX + 1];
};

struct instance {
    const struct plugin_type *type;
    const struct exchange *exchange;
    struct vector bindings; /* of mh_binding, or NULL */
    size_t holes;
    struct keystore_handle store;
    struct bytes base_name;
    mh_exchange shown;
    alignas(max_align_t) uint8_t state[];
};

struct attachment {
    size_t index; /* in the instance's bindings */
    const struct instance *instance;
    const struct binding *binding;
    struct destination *destination; /* the binding's, which saves a cache miss for each message */
    mh_binding shown;
    alignas(max_align_t) uint8_t state[];
};

static struct attachment *attachment_of(const mh_binding *binding) {
    return CONTAINER_OF(binding, struct attachment, shown);
}

static ALWAYS_INLINE mh_call call_on(struct instance *instance, enum site site,
                                     enum occasion occasion, struct error *error) {
    return (mh_call){.part = &instance->type->part,
                     .error = error,
                     .site = site,
                     .is_replay = occasion == OCCASION_REPLAY,
                     .instance = instance};
}

/* Exchanges */

static void free_instance(struct instance *instance, bool was_declared) {
    const struct plugin_type *type = instance->type;
    if (was_declared && type->given.destroy)
        type->given.destroy(&instance->shown);
    keystore_close(&instance->store);
    vector_free(&instance->bindings);
    memory_free_bytes(instance->base_name);
    plugin_free(type->part.plugin, instance, sizeof *instance + type->given.exchange_state_size);
}

static void on_destroy(void *instance) {
    free_instance(instance, true);
}

static bool on_declare(const struct exchange_type *own, const struct exchange *exchange,
                       enum occasion occasion, void **state, struct error *error) {
    const struct plugin_type *type = CONTAINER_OF(own, struct plugin_type, type);
    struct plugin *plugin = type->part.plugin;
    struct instance *instance =
        plugin_alloc(plugin, sizeof *instance + type->given.exchange_state_size);
    instance->type = type;
    instance->exchange = exchange;
    instance->shown = (mh_exchange){.size = sizeof(mh_exchange),
                                    .state = instance->state,
                                    .name = to_abi(exchange_name(exchange)),
                                    .vhost = to_abi(exchange->destination.vhost->node.key),
                                    .arguments = to_abi(exchange->arguments),
                                    .durable = exchange->durable};
    mh_call call = call_on(instance, IN_DECLARE, occasion, error);
    int64_t began_ns = call_begin(plugin);
    bool result = !type->given.declare || type->given.declare(&call, &instance->shown);
    if (!call_end(&call, began_ns, result)) {
        free_instance(instance, result);
        return false;
    }
    *state = instance;
    return true;
}

static struct bytes on_base_name(void *instance) {
    return ((struct instance *)instance)->base_name;
}

/* Bindings */

static void close_holes(struct instance *instance) {
    struct vector *bindings = &instance->bindings;
    size_t count = 0;
    for (size_t i = 0; i < bindings->count; i++) {
        if (bindings->items[i]) {
            attachment_of(bindings->items[i])->index = count;
            bindings->items[count++] = bindings->items[i];
        }
    }
    bindings->count = count;
    instance->holes = 0;
}

static void free_attachment(struct instance *instance, struct attachment *attachment,
                            bool was_bound, enum occasion occasion) {
    const struct plugin_type *type = instance->type;
    if (was_bound && type->given.unbind) {
        struct error error;
        mh_call call = call_on(instance, IN_UNBIND, occasion, &error);
        int64_t began_ns = call_begin(type->part.plugin);
        type->given.unbind(&call, &instance->shown, &attachment->shown);
        if (!call_end(&call, began_ns, true))
            effects_end(false);
    }
    plugin_free(type->part.plugin, attachment, sizeof *attachment + type->given.binding_state_size);
}

static bool on_bind(void *state, const struct binding *binding, enum occasion occasion,
                    void **handle, struct error *error) {
    struct instance *instance = state;
    const struct plugin_type *type = instance->type;
    struct destination *destination = binding->destination;
    struct attachment *attachment =
        plugin_alloc(type->part.plugin, sizeof *attachment + type->given.binding_state_size);
    attachment->instance = instance;
    attachment->binding = binding;
    attachment->destination = destination;
    attachment->shown = (mh_binding){.size = sizeof(mh_binding),
                                     .state = attachment->state,
                                     .key = to_abi(binding->key),
                                     .arguments = to_abi(binding->arguments),
                                     .destination = to_abi(destination->node.key),
                                     .leads_to_exchange = destination->kind != DESTINATION_QUEUE};
    mh_call call = call_on(instance, IN_BIND, occasion, error);
    call.binding = binding;
    int64_t began_ns = call_begin(type->part.plugin);
    bool result =
        !type->given.bind || type->given.bind(&call, &instance->shown, &attachment->shown);
    if (!call_end(&call, began_ns, result)) {
        free_attachment(instance, attachment, result, OCCASION_REPLAY);
        return false;
    }
    attachment->index = instance->bindings.count;
    vector_push(&instance->bindings, &attachment->shown);
    *handle = attachment;
    return true;
}

static void on_unbind(void *state, void *handle, enum occasion occasion) {
    struct instance *instance = state;
    struct attachment *attachment = handle;
    instance->bindings.items[attachment->index] = NULL;
    if (++instance->holes > instance->bindings.count / 2)
        close_holes(instance);
    free_attachment(instance, attachment, true, occasion);
}

const mh_binding *const *host_bindings(mh_call *call, size_t *count) {
    *count = 0;
    if (!call_is_in(call, IN_TYPE, "bindings"))
        return NULL;
    if (call->instance->holes > 0)
        close_holes(call->instance);
    *count = call->instance->bindings.count;
    return (const mh_binding *const *)call->instance->bindings.items;
}

/* Routing */

static bool on_route(void *state, struct route *route, struct error *error) {
    struct instance *instance = state;
    const struct plugin_type *type = instance->type;
    mh_call call = call_on(instance, IN_ROUTE, OCCASION_CHANGE, error);
    call.route = route;
    int64_t began_ns = call_begin(type->part.plugin);
    bool result = type->given.route(&call, &instance->shown, (const mh_message *)route->message,
                                    to_abi(route->key));
    result = call_end(&call, began_ns, result);
    return unlikely(call.has_touched) ? message_conclude(&call) : result;
}

bool host_deliver(mh_call *call, const mh_binding *binding) {
    if (unlikely(call->site != IN_ROUTE))
        return call_is_in(call, IN_ROUTE, "deliver");
    if (unlikely(!binding || attachment_of(binding)->instance != call->instance))
        return host_fail(call, "`deliver` takes a binding of this exchange");
    if (unlikely(call->route->trace))
        route_note_match(call->route, attachment_of(binding)->binding);
    route_reach(call->route, attachment_of(binding)->destination);
    return true;
}

bool host_pass(mh_call *call) {
    if (!call_is_in(call, IN_ROUTE, "pass"))
        return false;
    if (call->instance->base_name.size == 0)
        return call_fail(call, "`pass` needs a `build_on` in `declare`");
    call->route->passes_on = true;
    return true;
}

bool host_is_delayed(mh_call *call) {
    return call_is_in(call, IN_ROUTE, "is_delayed") && call->route->mode == ROUTE_DELAYED;
}

/* The rest of what a type can ask for */

mh_store *host_exchange_store(mh_call *call, const mh_store_settings *settings) {
    if (!call_is_in(call, IN_TYPE, "exchange_store"))
        return NULL;
    struct instance *instance = call->instance;
    if (!instance->store.store) {
        if (!store_configure(call, &instance->store, settings))
            return NULL;
        keystore_open_for(&instance->store, instance->exchange, instance->type->name);
    }
    return (mh_store *)&instance->store;
}

bool host_build_on(mh_call *call, mh_bytes type_name) {
    if (!call_is_in(call, IN_DECLARE, "build_on"))
        return false;
    if (type_name.size == 0)
        return call_fail(call, "`build_on` needs the name of a type");
    memory_replace_bytes(&call->instance->base_name, from_abi(type_name));
    return true;
}

bool host_send(mh_call *call, const mh_message *message) {
    if (!call_is_in(call, IN_BIND, "send"))
        return false;
    if (!message)
        return call_fail(call, "the message for `send` is NULL");
    if (!call->is_replay)
        effects_send(call->binding, message_of(message));
    return true;
}

static bool check_type(mh_call *call, const mh_exchange_type *given) {
    if (!call_is_in(call, IN_LOAD, "add_exchange_type") ||
        !call_check_struct(call, given, SIZE_THROUGH(mh_exchange_type, data), "mh_exchange_type") ||
        !call_check_name(call, given->name, "an exchange type") ||
        !call_check_state_size(call, given->exchange_state_size) ||
        !call_check_state_size(call, given->binding_state_size))
        return false;
    const struct vector *types = &call->part->plugin->extension.types;
    const char *fault = !given->route                                ? "has no `route`"
                        : given->flags & ~(uint64_t)MH_ROUTES_COPIES ? "has an unknown flag"
                        : exchange_type_find_in(types, bytes_of(given->name)) ? "is added twice"
                                                                              : NULL;
    return !fault || call_fail(call, "the exchange type '%s' %s", given->name, fault);
}

bool host_add_exchange_type(mh_call *call, const mh_exchange_type *given) {
    if (!check_type(call, given))
        return false;
    struct plugin_type *type = part_create(call, sizeof *type, given->data, NULL);
    type->given = *given;
    memcpy(type->name, given->name, strlen(given->name) + 1);
    type->type = (struct exchange_type){.name = type->name,
                                        .routes_copies = given->flags & MH_ROUTES_COPIES,
                                        .declare = on_declare,
                                        .destroy = on_destroy,
                                        .bind = on_bind,
                                        .unbind = on_unbind,
                                        .route = on_route,
                                        .base_name = on_base_name};
    vector_push(&type->part.plugin->extension.types, &type->type);
    return true;
}

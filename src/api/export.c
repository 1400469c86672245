/* Each section is one scan, and each object one line. An object that comes or goes meanwhile may
 * be missing, but the bindings of a new queue or durable exchange are then missing too. */
#include "api/export.h"

#include "api/import_report.h"
#include "api/json.h"
#include "api/scan.h"
#include "base/memory.h"
#include "base/turn.h"
#include "base/version.h"
#include "broker/policy.h"

enum { OBJECT_UNITS = 150 };

struct export {
    struct api_call *call;
    struct scan scan;
    enum form_kind kind; /* of the section that is open */
    size_t count;        /* of objects in it */
    uint64_t first_new_id;
};

static void put_text(const struct export *export, const char *text) {
    buffer_put(&export->call->stream, bytes_of(text));
}

/* Takes the form. */
static void put_form(struct export *export, json_t *form) {
    size_t size_before = export->call->stream.size;
    if (export->call->client.vhost)
        json_object_del(form, "vhost");
    put_text(export, export->count++ == 0 ? "\n" : ",\n");
    api_put_json(&export->call->stream, form);
    json_decref(form);
    turn_spend(OBJECT_UNITS + export->call->stream.size - size_before);
}

static void visit_user(void *export, struct map_node *node) {
    put_form(export, form_of(FORM_USER, user_at(node)));
}

static void visit_vhost(void *export, struct map_node *node) {
    put_form(export, form_of(FORM_VHOST, vhost_at(node)));
}

static void visit_permission(void *context, struct map_node *node) {
    struct export *export = context;
    const struct permission *permission = permission_at(node);
    if (permission->declared.for_topic == (export->kind == FORM_TOPIC_PERMISSION))
        put_form(export, form_of(export->kind, permission));
}

/* The starts of the keys that do nothing here, and that RabbitMQ 4.2 refuses as it comes. */
static const struct {
    const char *start;
    bool only_from_operators;
} refused_keys[] = {
    {"ha-", false},       {"federation-", false},         {"stream-", true},
    {"max-age", true},    {"queue-leader-locator", true}, {"initial-cluster-size", true},
    {"queue-mode", true}, {"shards-per-node", false},     {"routing-key", false},
};

/* Returns whether any key is left, since an empty definition is refused too. */
static bool drop_refused_keys(json_t *definition, bool is_ordinary) {
    const char *key;
    void *next;
    const json_t *value;
    json_object_foreach_safe (definition, next, key, value) {
        bool is_refused = false;
        for (size_t i = 0; i < COUNT_OF(refused_keys); i++)
            is_refused |= !(is_ordinary && refused_keys[i].only_from_operators) &&
                          bytes_start_with(bytes_of(key), bytes_of(refused_keys[i].start));
        if (is_refused)
            json_object_del(definition, key);
    }
    return json_object_size(definition) > 0;
}

static void visit_parameter(void *context, struct map_node *node) {
    struct export *export = context;
    const struct parameter *parameter = parameter_at(node);
    bool is_ordinary = parameter->component == &policy_components[POLICY_ORDINARY];
    if (is_ordinary != (export->kind == FORM_POLICY))
        return;
    json_t *form = form_of(export->kind, parameter);
    const json_t *policy = is_ordinary ? form : json_object_get(form, "value");
    if (export->kind == FORM_GLOBAL_PARAMETER ||
        !component_is_policy(bytes_of(parameter->component->name)) ||
        drop_refused_keys(json_object_get(policy, "definition"), is_ordinary))
        put_form(export, form);
    else
        json_decref(form);
}

static void visit_exchange(void *export, struct map_node *node) {
    if (node->key.size > 0 && !bytes_start_with(node->key, BYTES("amq.")))
        put_form(export, form_of(FORM_EXCHANGE, exchange_of(destination_at(node))));
}

/* No broker lets a queue be declared with a name such as it gives itself. */
static bool is_portable(const struct queue *queue) {
    return !queue->owner && !bytes_start_with(queue_name(queue), BYTES("amq."));
}

/* RabbitMQ takes the type from the argument alone, or else from the vhost's default. */
static void visit_queue(void *export, struct map_node *node) {
    const struct queue *queue = queue_of(destination_at(node));
    if (!is_portable(queue))
        return;
    json_t *form = form_of(FORM_QUEUE, queue);
    json_object_set(json_object_get(form, "arguments"), "x-queue-type",
                    json_object_get(form, "type"));
    put_form(export, form);
}

static void visit_binding(void *context, struct map_node *node) {
    struct export *export = context;
    const struct binding *binding = CONTAINER_OF(node, struct binding, node);
    struct destination *destination = binding->destination;
    bool to_queue = destination->kind == DESTINATION_QUEUE;
    uint64_t id =
        to_queue ? queue_of(destination)->definition.id : exchange_of(destination)->definition.id;
    if (id < export->first_new_id && binding->source->definition.id < export->first_new_id &&
        (!to_queue || is_portable(queue_of(destination))))
        put_form(export, form_of(FORM_BINDING, binding));
}

static void open_section(struct export *export, enum form_kind kind) {
    static const struct {
        const struct nesting *nesting;
        scan_visitor *visit;
    } sections[FORM_KINDS] = {
        [FORM_USER] = {&all_users, visit_user},
        [FORM_VHOST] = {&all_vhosts, visit_vhost},
        [FORM_PERMISSION] = {&all_permissions, visit_permission},
        [FORM_TOPIC_PERMISSION] = {&all_permissions, visit_permission},
        [FORM_GLOBAL_PARAMETER] = {&all_globals, visit_parameter},
        [FORM_POLICY] = {&all_parameters, visit_parameter},
        [FORM_EXCHANGE] = {&all_exchanges, visit_exchange},
        [FORM_QUEUE] = {&all_queues, visit_queue},
        [FORM_BINDING] = {&all_bindings, visit_binding},
        [FORM_PARAMETER] = {&all_parameters, visit_parameter},
    };
    export->kind = kind;
    export->count = 0;
    put_text(export, ",\n\"");
    put_text(export, section_names[kind]);
    put_text(export, "\":[");
    scan_add(&export->scan, sections[kind].nesting, export->call->names,
             export->call->client.vhost ? 1 : 0, sections[kind].visit);
}

static enum task_state export_more(struct api_call *call) {
    struct export *export = call->state;
    while (scan_step(&export->scan, export)) {
        put_text(export, "]");
        if (export->kind + 1 == FORM_KINDS) {
            put_text(export, "}\n");
            return TASK_DONE;
        }
        open_section(export, export->kind + 1);
    }
    return TASK_BUSY;
}

static void export_free(void *state) {
    struct export *export = state;
    scan_free(&export->scan);
    memory_free(export, sizeof *export);
}

enum task_state export_begin(struct api_call *call) {
    struct export *export = memory_alloc(sizeof *export);
    *export = (struct export){.call = call, .first_new_id = next_definition_id};
    call->state = export;
    call->free_state = export_free;
    call->step = export_more;
    api_begin_stream(call, API_JSON_TYPE);
    put_text(export,
             "{\"rabbit_version\":\"" RABBITMQ_VERSION "\",\"rabbitmq_version\":\"" RABBITMQ_VERSION
             "\",\"product_name\":\"" PRODUCT_NAME "\",\"product_version\":\"" PRODUCT_VERSION
             "\"");
    open_section(export, call->client.vhost ? FORM_POLICY : FORM_USER);
    return export_more(call);
}

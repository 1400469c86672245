/* Routes of virtual hosts. Those that show any first take a census of their queues. */
#include "api/node.h"
#include "api/routes.h"
#include "api/statistics.h"
#include "base/memory.h"
#include "base/turn.h"

/* A vhost with no more queues than this is deleted in one turn, and so whole or not at all. */
enum { DELETED_AT_ONCE_MAX = 2000, QUEUE_UNITS = 40, BINDING_UNITS = 4 };

static void identify(const void *item, struct bytes keys[ITEM_KEYS_MAX]) {
    keys[0] = vhost_name(item);
}

static const void *find(const struct bytes keys[ITEM_KEYS_MAX]) {
    return vhost_find(keys[0]);
}

static void describe(struct row *row, const void *item) {
    const struct vhost *vhost = item;
    row_merge(row, form_of(FORM_VHOST, vhost));
    if (!vhost->declared.is_protected) /* or the form has said so */
        row_boolean(row, "protected_from_deletion", false);
    row_boolean(row, "tracing", false);
    row_put(row, "cluster_state", json_pack("{ss}", node_name(), "running"));
    row_totals(row, census_totals(listing_extra(row->call), vhost));
    row_message_stats(row, &vhost->meter, OF_CLIENTS);
    row_traffic(row, &vhost->meter);
}

static const struct collection vhosts = {identify, find, describe, .form = FORM_VHOST};

static void visit(void *listing, struct map_node *node) {
    const struct api_call *call = listing_call(listing);
    if (api_has_tag(call, TAG_MONITORING) || api_sees_vhost(call, vhost_at(node)))
        listing_add(listing, &vhosts, vhost_at(node));
}

static enum task_state count_and_show(struct api_call *call) {
    if (!census_step(listing_extra(call)))
        return TASK_BUSY;
    return call->client.vhost ? show_item(call) : listing_run(call);
}

static enum task_state show_vhosts(struct api_call *call) {
    struct listing *listing = listing_begin(call);
    if (!listing)
        return TASK_DONE;
    listing_keep(listing, census_begin(call->client.vhost), census_free);
    listing_scan(listing, &all_vhosts, visit);
    call->step = count_and_show;
    return count_and_show(call);
}

static enum task_state refuse_deletion(struct api_call *call, const struct error *error) {
    return api_refuse(call, API_PRECONDITION_FAILED, "%s", error->text);
}

static enum task_state delete_rest(struct api_call *call) {
    struct error error;
    return vhost_delete(call->client.vhost, &error) ? api_answer(call, API_NO_CONTENT, NULL)
                                                    : refuse_deletion(call, &error);
}

static void doom(void *doomed, struct map_node *node) {
    struct destination *queue = destination_at(node);
    vector_push(doomed, queue_of(queue));
    turn_spend(QUEUE_UNITS);
    list_for_each (link, &queue->incoming)
        turn_spend(BINDING_UNITS);
}

static enum task_state delete_some_queues(struct api_call *call) {
    if (call->client.vhost->deleted) /* and its name may be another's by now */
        return api_answer(call, API_NO_CONTENT, NULL);
    struct vector doomed = {0};
    bool is_over = call->client.vhost->declared.is_protected || scan_step(call->state, &doomed);
    for (size_t i = 0; i < doomed.count; i++)
        queue_destroy(doomed.items[i]);
    vector_free(&doomed);
    return is_over ? delete_rest(call) : TASK_BUSY;
}

static void free_scan(void *scan) {
    scan_free(scan);
    memory_free(scan, sizeof(struct scan));
}

static enum task_state delete_vhost(struct api_call *call) {
    struct error error;
    if (call->client.vhost->queues.count <= DELETED_AT_ONCE_MAX)
        return delete_rest(call);
    if (!vhost_begin_deletion(call->client.vhost, &error))
        return refuse_deletion(call, &error);
    call->state = memory_alloc_zeroed(sizeof(struct scan));
    call->free_state = free_scan;
    call->step = delete_some_queues;
    scan_add(call->state, &all_queues, call->names, 1, doom);
    return TASK_BUSY;
}

static enum task_state set_protection(struct api_call *call) {
    json_t *form = json_pack("{sb}", "protected_from_deletion", call->route->method[0] == 'P');
    json_set_raw(form, BYTES("name"), call->names[0]);
    api_put_form(call, FORM_VHOST, form, API_NO_CONTENT);
    json_decref(form);
    return TASK_DONE;
}

const struct api_route vhost_routes[] = {
    {"GET", "/api/vhosts", TAG_MANAGEMENT, 0, show_vhosts, &vhosts},
    {"GET", "/api/vhosts/:vhost", TAG_ADMINISTRATOR, 0, show_vhosts, &vhosts},
    {"PUT", "/api/vhosts/:name", TAG_ADMINISTRATOR, 0, put_item, &vhosts},
    {"DELETE", "/api/vhosts/:vhost", TAG_ADMINISTRATOR, 0, delete_vhost, NULL},
    {"POST", "/api/vhosts/:vhost/deletion/protection", TAG_ADMINISTRATOR, API_IGNORES_BODY,
     set_protection, NULL},
    {"DELETE", "/api/vhosts/:vhost/deletion/protection", TAG_ADMINISTRATOR, 0, set_protection,
     NULL},
    {0},
};

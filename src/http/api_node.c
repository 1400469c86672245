/* Routes about the broker as a whole. */
#include "http/api.h"

#include <sys/utsname.h>

#include "base/version.h"
#include "broker/cache.h"
#include "broker/queue.h"
#include "config/reload.h"
#include "server/server.h"

static json_t *node_name(void) {
    struct utsname machine = {0};
    char name[sizeof "moonhare@" + sizeof machine.nodename];
    uname(&machine);
    (void)snprintf(name, sizeof name, "moonhare@%s", machine.nodename);
    return json_text(bytes_of(name));
}

static json_t *object_totals(void) {
    json_int_t exchanges = 0;
    json_int_t queues = 0;
    json_int_t consumers = 0;
    map_for_each (node, &broker.vhosts) {
        const struct vhost *vhost = CONTAINER_OF(node, struct vhost, node);
        exchanges += vhost->exchanges.count;
        queues += vhost->queues.count;
        map_for_each (queue, &vhost->queues)
            consumers += CONTAINER_OF(queue, struct queue, destination.node)->consumer_count;
    }
    return json_pack("{sI sI sI sI sI}", "connections", (json_int_t)server_totals.connections,
                     "channels", (json_int_t)server_totals.channels, "exchanges", exchanges,
                     "queues", queues, "consumers", consumers);
}

struct response api_get_overview(UNUSED const struct request *request) {
    json_t *overview = json_object();
    json_object_set_new(overview, "product_name", json_string(PRODUCT_NAME));
    json_object_set_new(overview, "product_version", json_string(PRODUCT_VERSION));
    json_object_set_new(overview, "moonhare_version", json_string(PRODUCT_VERSION));
    json_object_set_new(overview, "rabbitmq_version", json_string(RABBITMQ_VERSION));
    json_object_set_new(overview, "management_version", json_string(RABBITMQ_VERSION));
    json_object_set_new(overview, "node", node_name());
    json_object_set_new(overview, "object_totals", object_totals());
    return (struct response){.status = MHD_HTTP_OK, .body = overview};
}

struct response api_check_alarms(UNUSED const struct request *request) {
    if (!broker_update_alarms() && cache.damaged_pages == 0)
        return (struct response){.status = MHD_HTTP_OK, .body = json_pack("{ss}", "status", "ok")};
    const char *resource = broker.memory_alarm ? "memory" : "disk";
    const char *reason = broker.memory_alarm ? "the memory alarm is in effect"
                         : broker.disk_alarm ? "the disk alarm is in effect"
                                             : "stored messages cannot be read; see the log";
    json_t *failure = json_pack("{ss ss s[{so ss}]}", "status", "failed", "reason", reason,
                                "alarms", "node", node_name(), "resource", resource);
    return (struct response){.status = MHD_HTTP_SERVICE_UNAVAILABLE, .body = failure};
}

struct response api_reload(UNUSED const struct request *request) {
    struct vector restart_keys = {0};
    struct error error;
    if (!reload(&restart_keys, &error))
        return response_error(MHD_HTTP_BAD_REQUEST, "reload_failed", error.text);
    json_t *keys = json_array();
    for (size_t i = 0; i < restart_keys.count; i++)
        json_array_append_new(keys, json_string(restart_keys.items[i]));
    vector_free(&restart_keys);
    return (struct response){.status = MHD_HTTP_OK,
                             .body = json_pack("{ss so}", "status", "ok", "needs_restart", keys)};
}

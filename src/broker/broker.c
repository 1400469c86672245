#include "broker/broker.h"

#include "base/log.h"
#include "broker/cache.h"
#include "broker/event.h"
#include "broker/exchange_type.h"
#include "broker/hook.h"
#include "broker/keystore.h"
#include "broker/parameter.h"
#include "broker/route.h"
#include "broker/storage.h"
#include "broker/vhost.h"
#include "broker/work.h"
#include "store/space.h"

struct broker broker;

static bool is_seeded;
static struct definition seeded;

void broker_init(const struct limits *limits) {
    broker.limits = *limits;
}

void broker_note_seeded(void) {
    if (!is_seeded)
        definition_add(&seeded, DEFINITION_SEEDED);
    is_seeded = true;
}

/* Recovery makes a vhost wherever it meets its name, also on the way to that vhost's deletion. */
static void keep_vhosts_in_use(void) {
    struct vector all = map_list(&broker.vhosts);
    for (size_t i = 0; i < all.count; i++) {
        struct vhost *vhost = vhost_at(all.items[i]);
        if (definition_is_durable(&vhost->definition))
            continue;
        if (vhost_is_bare(vhost))
            vhost_destroy(vhost);
        else
            definition_add(&vhost->definition, DEFINITION_VHOST);
    }
    vector_free(&all);
}

bool broker_seed(struct bytes user_name, struct bytes password, struct error *error) {
    keep_vhosts_in_use();
    /* A repair may have lost the note, and must not bring back a well-known password. */
    if (broker.users.count > 0)
        broker_note_seeded();
    if (is_seeded)
        return true;
    uint8_t hash[PASSWORD_HASH_MAX];
    struct buffer tags = {0};
    array_put(&tags, (struct field){FIELD_STRING, BYTES("administrator")});
    struct user *user =
        user_put(&(struct user_declaration){user_name, HASHING_SHA256,
                                            password_hash(HASHING_SHA256, password, hash),
                                            buffer_bytes(&tags)},
                 error);
    buffer_free(&tags);
    if (!user)
        return false;
    struct vhost_declaration first = {.name = BYTES("/"),
                                      .description = BYTES("Default virtual host")};
    permission_grant_all(vhost_put(&first, error), user);
    broker_note_seeded();
    return true;
}

static void delete_all(void) {
    struct vector vhosts = map_list(&broker.vhosts);
    struct vector users = map_list(&broker.users);
    struct vector parameters = map_list(&broker.parameters);
    for (size_t i = 0; i < vhosts.count; i++)
        vhost_destroy(vhost_at(vhosts.items[i]));
    for (size_t i = 0; i < users.count; i++)
        user_delete(user_at(users.items[i]));
    for (size_t i = 0; i < parameters.count; i++)
        parameter_delete(parameter_at(parameters.items[i]));
    vector_free(&vhosts);
    vector_free(&users);
    vector_free(&parameters);
    definition_remove(&seeded);
    seeded = (struct definition){0};
    is_seeded = false;
}

void broker_deinit(void) {
    delete_all();
    keystores_deinit();
    work_finish();
    meter_close(&broker.meter);
    storage_deinit();
    route_deinit();
    hooks_replace(&(struct vector){0});
    exchange_types_clear();
}

static struct log_limit alarm_log;

static void set_alarm(bool *alarm, bool is_up, struct bytes resource) {
    enum event_kind kind = is_up ? EVENT_ALARM_RAISED : EVENT_ALARM_CLEARED;
    if (*alarm != is_up)
        event_emit(kind, .detail_name = "resource", .detail = resource);
    *alarm = is_up;
}

static void update_memory_alarm(void) {
    uint64_t limit = broker.limits.memory_bytes;
    /* The alarm clears a little below where it is raised, so that it does not flap. It needs a
     * backlog too: blocking publishers for memory that no consumer can free would never end. */
    uint64_t threshold = broker.memory_alarm ? limit - limit / 10 : limit;
    bool alarm = (memory_used > threshold && broker.backlog_bytes > threshold / 8) ||
                 broker_has_no_memory_for_publishers();
    if (alarm != broker.memory_alarm)
        log_limited(&alarm_log, alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                    "memory alarm %s: %zu KiB in use, limits.memory is %zu KiB",
                    alarm ? "raised, publishers are blocked" : "cleared", memory_used / KIB,
                    (size_t)limit / KIB);
    set_alarm(&broker.memory_alarm, alarm, BYTES("memory"));
}

static void update_disk_alarm(void) {
    uint64_t limit = broker.limits.disk_free_bytes;
    bool alarm = space_is_low(broker.disk_alarm ? limit + limit / 16 : limit) || cache.starved;
    if (alarm != broker.disk_alarm)
        log_limited(&alarm_log, alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                    "disk alarm %s: %zu KiB free, limits.disk_free is %zu KiB",
                    alarm ? "raised, publishers are blocked" : "cleared",
                    space.free_bytes > 0 ? (size_t)space.free_bytes / KIB : 0, (size_t)limit / KIB);
    set_alarm(&broker.disk_alarm, alarm, BYTES("disk"));
}

bool broker_update_alarms(void) {
    update_memory_alarm();
    update_disk_alarm();
    return broker.memory_alarm || broker.disk_alarm;
}

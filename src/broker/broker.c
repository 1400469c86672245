#include "broker/broker.h"

#include <assert.h>

#include "base/log.h"
#include "broker/cache.h"
#include "broker/exchange_type.h"
#include "broker/route.h"
#include "broker/storage.h"
#include "broker/vhost.h"
#include "broker/work.h"
#include "store/space.h"

struct broker broker;

void broker_init(const struct limits *limits) {
    broker.limits = *limits;
    vhost_create(BYTES("/"));
}

void broker_deinit(void) {
    while (broker.vhosts.count > 0)
        vhost_delete(CONTAINER_OF(map_next(&broker.vhosts, NULL), struct vhost, node));
    work_finish();
    storage_deinit();
    route_deinit();
    exchange_types_clear();
    assert(broker.backlog_bytes == 0);
}

static struct log_limit alarm_log;

static void update_memory_alarm(void) {
    uint64_t limit = broker.limits.memory_bytes;
    /* The alarm clears a little below where it is raised, so that it does not flap. It needs a
     * backlog too: blocking publishers for memory that no consumer can free would never end. */
    uint64_t threshold = broker.memory_alarm ? limit - limit / 10 : limit;
    bool alarm = memory_used > threshold && broker.backlog_bytes > threshold / 8;
    if (alarm != broker.memory_alarm)
        log_limited(&alarm_log, alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                    "memory alarm %s: %zu KiB in use, limits.memory is %zu KiB",
                    alarm ? "raised, publishers are blocked" : "cleared", memory_used / KIB,
                    (size_t)limit / KIB);
    broker.memory_alarm = alarm;
}

static void update_disk_alarm(void) {
    uint64_t limit = broker.limits.disk_free_bytes;
    bool alarm = space_is_low(broker.disk_alarm ? limit + limit / 16 : limit) || cache.starved;
    if (alarm != broker.disk_alarm)
        log_limited(&alarm_log, alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                    "disk alarm %s: %zu KiB free, limits.disk_free is %zu KiB",
                    alarm ? "raised, publishers are blocked" : "cleared",
                    space.free_bytes > 0 ? (size_t)space.free_bytes / KIB : 0, (size_t)limit / KIB);
    broker.disk_alarm = alarm;
}

bool broker_update_alarms(void) {
    update_memory_alarm();
    update_disk_alarm();
    return broker.memory_alarm || broker.disk_alarm;
}

#include "broker/broker.h"

#include <assert.h>

#include "base/log.h"
#include "broker/exchange_type.h"
#include "broker/route.h"
#include "broker/vhost.h"
#include "broker/work.h"

struct broker broker;

void broker_init(const struct limits *limits) {
    broker.limits = *limits;
    vhost_create(BYTES("/"));
}

void broker_deinit(void) {
    while (broker.vhosts.count > 0)
        vhost_delete(CONTAINER_OF(map_next(&broker.vhosts, NULL), struct vhost, node));
    work_finish();
    route_deinit();
    exchange_types_clear();
    assert(broker.backlog_bytes == 0);
}

bool broker_update_alarm(void) {
    static struct log_limit log_limit;
    uint64_t limit = broker.limits.memory_bytes;
    /* The alarm clears a little below where it is raised, so that it does not flap. It needs a
     * backlog too: blocking publishers for memory that no consumer can free would never end. */
    uint64_t threshold = broker.memory_alarm ? limit - limit / 10 : limit;
    bool alarm = memory_used > threshold && broker.backlog_bytes > threshold / 8;
    if (alarm != broker.memory_alarm)
        log_limited(&log_limit, alarm ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                    "memory alarm %s: %zu KiB in use, limits.memory is %zu KiB",
                    alarm ? "raised, publishers are blocked" : "cleared", memory_used / KIB,
                    (size_t)limit / KIB);
    broker.memory_alarm = alarm;
    return alarm;
}

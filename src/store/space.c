#include "store/space.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/spool.h"
#include "store/store.h"
#include "store/worker.h"

#define RESERVE "reserve"

enum { FAILURE_LOG_INTERVAL_MS = 10000 };

struct space space = {INT64_MAX, true};

static struct {
    struct job job;
    bool submitted;
    struct space found;
} probe;
static size_t unprobed_bytes;

static bool make_reserve(void) {
    int file = store.disk->open(RESERVE, DISK_REPLACE);
    if (file < 0)
        return false;
    bool made = store.disk->allocate(file, store.tuning.reserve_bytes) == 0;
    store.disk->close(file);
    if (!made)
        store.disk->remove(RESERVE);
    return made;
}

static void run_probe(UNUSED struct job *job) {
    int64_t reserve_bytes = (int64_t)store.tuning.reserve_bytes;
    probe.found.has_reserve = store.disk->size(RESERVE) >= reserve_bytes ||
                              (store.disk->free_bytes() >= 2 * reserve_bytes && make_reserve());
    probe.found.free_bytes = store.disk->free_bytes();
}

static void finish_probe(UNUSED struct job *job) {
    probe.submitted = false;
    if (probe.found.free_bytes < 0)
        return;
    space = probe.found;
    space.free_bytes -= (int64_t)unprobed_bytes;
    spool_advance();
}

void space_probe(void) {
    if (probe.submitted)
        return;
    probe.job = (struct job){.run = run_probe, .finish = finish_probe};
    probe.submitted = true;
    unprobed_bytes = 0;
    worker_submit(WORKER_READER, &probe.job);
}

void space_note_write(size_t bytes) {
    space.free_bytes -= (int64_t)bytes;
    unprobed_bytes += bytes;
    /* Rarely while there is plenty, and after each write near the end. */
    if ((int64_t)unprobed_bytes > space.free_bytes / 1024)
        space_probe();
}

void space_note_failure(const char *name, int result) {
    static int64_t logged_at_ms;
    space.free_bytes = 0;
    if (logged_at_ms == 0 || clock_steady_ms - logged_at_ms >= FAILURE_LOG_INTERVAL_MS) {
        logged_at_ms = clock_steady_ms;
        log_error("cannot write %s/%s: %s; will keep trying", store.path, name, strerror(-result));
    }
}

bool space_release_reserve(void) {
    return store.disk->remove(RESERVE) == 0;
}

void space_draw_on_reserve(void) {
    if (space.has_reserve && !space_allows(store.tuning.reserve_bytes / 2))
        store_remove_later((struct file_name){RESERVE});
}

bool space_is_low(uint64_t limit_bytes) {
    uint64_t needed = store.tuning.reserve_bytes;
    return !space.has_reserve ||
           space.free_bytes < (int64_t)(limit_bytes > needed ? limit_bytes : needed);
}

bool space_allows(size_t bytes) {
    return space.free_bytes >= (int64_t)(bytes + store.tuning.reserve_bytes / 2);
}

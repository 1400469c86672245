#include "broker/lane_log.h"

#include "base/clock.h"
#include "broker/placement.h"
#include "store/journal.h"
#include "store/space.h"

enum { EXACT_LEASES = 64, LEASED_AHEAD_MAX = 1 << 16, REST_MS = 100 };

static struct list due = LIST_EMPTY_AT(due);
static struct list busy = LIST_EMPTY_AT(busy);
static struct timer rest_timer;
static uint64_t message_batch; /* that has the current message, or 0 */

static bool is_logged(const struct lane *lane) {
    return lane->log.in_use && journal.is_open;
}

void lane_logs_begin_message(void) {
    message_batch = 0;
}

void lane_log_append(struct lane *lane, uint64_t sequence, const struct slot *slot) {
    lane->log.in_use = true;
    lane->log.kept_bytes += slot->body_size;
    if (unlikely(!journal.is_open))
        return;
    bool is_copy = message_batch == journal.open_batch;
    struct buffer *out = is_copy
                             ? journal_begin(RECORD_COPY, PLACEMENT_SIZE)
                             : journal_begin(RECORD_MESSAGE, message_record_size(slot->message));
    placement_put(out, (struct placement){lane->id, sequence, slot->expires_at_ms, true});
    if (!is_copy)
        message_put(out, slot->message);
    journal_end();
    message_batch = journal.open_batch;
}

static void write_numbers(enum record_type type, const uint64_t *numbers, size_t count) {
    buffer_put_numbers(journal_begin(type, count * sizeof *numbers), numbers, count);
    journal_end();
}

static void write_run(struct lane *lane) {
    struct lane_log *log = &lane->log;
    if (log->run_begin < log->run_end)
        write_numbers(RECORD_SETTLE,
                      (uint64_t[]){lane->id, log->run_begin, log->run_end, log->kept_bytes}, 4);
    log->run_begin = log->run_end;
}

static void make_due(struct lane *lane) {
    journal_note_change();
    if (unlikely(!list_is_linked(&lane->log.due_link)))
        list_append(&due, &lane->log.due_link);
}

void lane_log_settle(struct lane *lane, uint64_t begin, uint64_t end, uint64_t body_bytes) {
    struct lane_log *log = &lane->log;
    if (unlikely(!is_logged(lane)))
        return;
    if (unlikely(begin != log->run_end)) {
        write_run(lane);
        log->run_begin = begin;
    }
    log->run_end = end;
    log->kept_bytes -= body_bytes;
    make_due(lane);
}

void lane_log_flush(struct lane *lane) {
    struct lane_log *log = &lane->log;
    write_run(lane);
    if (log->lease_due)
        write_numbers(RECORD_LEASE, (uint64_t[]){lane->id, log->leases[1].limit}, 2);
    log->lease_due = false;
    list_remove(&log->due_link);
}

void lane_logs_flush(void) {
    list_for_each (link, &due)
        lane_log_flush(CONTAINER_OF(link, struct lane, log.due_link));
}

/* Leases */

static void rest(struct lane *lane) {
    struct lane_log *log = &lane->log;
    list_remove(&log->busy_link);
    log->burst_messages = 0;
    log->burst_leases = 0;
    if (log->leases[1].limit == log->handed_end)
        return;
    log->leases[1].limit = log->handed_end;
    if (log->leases[0].limit > log->handed_end)
        log->leases[0].limit = log->handed_end;
    log->lease_due = true;
    make_due(lane);
}

static void on_rest_timer(struct timer *timer) {
    list_for_each (link, &busy) {
        struct lane *lane = CONTAINER_OF(link, struct lane, log.busy_link);
        /* A lane that waits for a slow disk is not resting. */
        if (!journal_is_durable(lane->log.leases[1].batch))
            lane->log.handed_at_ms = clock_steady_ms;
        else if (clock_steady_ms - lane->log.handed_at_ms >= REST_MS)
            rest(lane);
    }
    if (!list_is_empty(&busy))
        timer_start(timer, REST_MS / 2);
}

void lane_logs_rest(void) {
    list_for_each (link, &busy)
        rest(CONTAINER_OF(link, struct lane, log.busy_link));
    timer_stop(&rest_timer);
}

static uint64_t messages_ahead(const struct lane_log *log) {
    /* On a full disk each lease takes a block of the reserve. */
    if (log->burst_leases < EXACT_LEASES && likely(!space_is_low(0)))
        return 0;
    return log->burst_messages < LEASED_AHEAD_MAX ? log->burst_messages : LEASED_AHEAD_MAX;
}

static void extend_lease(struct lane *lane, uint64_t limit) {
    struct lane_log *log = &lane->log;
    if (log->leases[1].batch != journal.open_batch) {
        log->leases[0] = log->leases[1];
        log->burst_leases++;
    }
    log->leases[1] = (struct lease){limit, journal_demand()};
    log->lease_due = true;
    make_due(lane);
    if (list_is_linked(&log->busy_link))
        return;
    list_append(&busy, &log->busy_link);
    if (!timer_is_running(&rest_timer)) {
        timer_init(&rest_timer, on_rest_timer);
        timer_start(&rest_timer, REST_MS);
    }
}

uint64_t lane_log_hand_out(struct place place, bool counted) {
    struct lane *lane = place.page->lane;
    struct lane_log *log = &lane->log;
    uint64_t deliveries = slot_at(place)->deliveries;
    uint64_t end = place.sequence + 1;
    log->handed_at_ms = clock_steady_ms;
    if (unlikely(deliveries > 1) && counted) {
        write_numbers(RECORD_DELIVERED, (uint64_t[]){lane->id, place.sequence, deliveries}, 3);
        return journal_demand();
    }
    if (likely(end > log->handed_end)) {
        uint64_t ahead = messages_ahead(log);
        log->burst_messages++;
        log->handed_end = end;
        if (end + ahead / 2 > log->leases[1].limit)
            extend_lease(lane, end + ahead);
    }
    return log->leases[end > log->leases[0].limit].batch;
}

void lane_log_close(struct lane *lane) {
    lane->log.in_use = false;
    list_remove(&lane->log.due_link);
    list_remove(&lane->log.busy_link);
}

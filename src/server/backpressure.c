#include "server/backpressure.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "amqp/reply.h"
#include "base/log.h"
#include "broker/cache.h"
#include "broker/dead_letter.h"
#include "broker/storage.h"
#include "server/input.h"
#include "store/journal.h"

enum { UNREAD_REPLIES_MAX = 4 << 20, HOARD_CHECK_MS = 1000, HOARD_PATIENCE_MS = 5000 };

/* A connection that is paused in this turn is due in the next, and so has one share in each. */
static struct list awaiting_turn = LIST_EMPTY_AT(awaiting_turn);
static struct list due = LIST_EMPTY_AT(due);
static struct list awaiting_writes = LIST_EMPTY_AT(awaiting_writes);
static struct list awaiting_loads = LIST_EMPTY_AT(awaiting_loads);
static uint64_t loads_seen;
static struct list blocked = LIST_EMPTY_AT(blocked);
/* libev cannot watch for a hang-up without watching for input, so an epoll set of our own does. */
static ev_io hang_ups;
static struct timer hoard_timer;

static void on_hang_up(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events) {
    struct epoll_event event;
    while (epoll_wait(watcher->fd, &event, 1, 0) == 1)
        connection_destroy(event.data.ptr, "the client hung up while it was blocked");
}

static size_t unread_hoard(const struct connection *connection) {
    bool stands_still = connection->writer.active &&
                        clock_steady_ms - connection->socket_full_at_ms >= HOARD_PATIENCE_MS;
    return stands_still ? connection_unsent_bytes(connection) : 0;
}

static size_t unfinished_hoard(const struct connection *connection) {
    return clock_steady_ms - connection->held_at_ms >= HOARD_PATIENCE_MS ? connection->held_bytes
                                                                         : 0;
}

/* Half-sent messages, open transactions and unread output cannot go to disk, and so can keep the
 * alarm up for ever. When they hold half of the limit, the largest that stands still has to go. */
static void on_hoard_check(UNUSED struct timer *timer) {
    struct connection *largest = NULL;
    size_t largest_bytes = 0;
    size_t total_bytes = 0;
    list_for_each (link, &connections) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        size_t bytes = unfinished_hoard(connection) + unread_hoard(connection);
        total_bytes += connection->held_bytes + unread_hoard(connection);
        if (bytes > largest_bytes) {
            largest = connection;
            largest_bytes = bytes;
        }
    }
    if (!largest || !broker.memory_alarm || total_bytes <= broker.limits.memory_bytes / 2 ||
        broker_has_no_memory_for_publishers())
        return;
    struct error error;
    error_format(&error, REPLY_RESOURCE_ERROR, "memory is short, and %zu bytes are held in %s",
                 largest_bytes,
                 unread_hoard(largest) ? "output that the client does not read"
                                       : "unfinished messages or transactions");
    if (unread_hoard(largest))
        connection_destroy(largest, error.text);
    else
        connection_fail(largest, &error, METHOD_NONE);
}

void backpressure_init(void) {
    int set = epoll_create1(EPOLL_CLOEXEC);
    if (set < 0)
        log_fatal("cannot create an epoll set: %s", strerror(errno));
    ev_io_init(&hang_ups, on_hang_up, set, EV_READ);
    ev_io_start(EV_DEFAULT, &hang_ups);
    timer_init(&hoard_timer, on_hoard_check);
}

void backpressure_deinit(void) {
    timer_stop(&hoard_timer);
    ev_io_stop(EV_DEFAULT, &hang_ups);
    close(hang_ups.fd);
}

void backpressure_forget(struct connection *connection) {
    if (connection->pause == PAUSE_ALARM)
        epoll_ctl(hang_ups.fd, EPOLL_CTL_DEL, connection->reader.fd, NULL);
    list_remove(&connection->paused_link);
    connection->pause = PAUSE_NONE;
}

void backpressure_lift(struct connection *connection) {
    backpressure_forget(connection);
    ev_io_start(EV_DEFAULT, &connection->reader);
}

static void block(struct connection *connection) {
    list_append(&blocked, &connection->paused_link);
    epoll_ctl(hang_ups.fd, EPOLL_CTL_ADD, connection->reader.fd,
              &(struct epoll_event){.events = EPOLLRDHUP, .data.ptr = connection});
    if (connection->wants_blocked_notify)
        connection_send(connection, 0,
                        &(struct method){.id = CONNECTION_BLOCKED,
                                         .texts = {broker.disk_alarm ? BYTES("low on disk")
                                                                     : BYTES("low on memory")}});
}

void backpressure_pause(struct connection *connection, enum pause pause) {
    backpressure_forget(connection);
    connection->pause = pause;
    ev_io_stop(EV_DEFAULT, &connection->reader);
    if (pause == PAUSE_TURN)
        list_append(&awaiting_turn, &connection->paused_link);
    else if (pause == PAUSE_WRITING || pause == PAUSE_DEFINING)
        list_append(&awaiting_writes, &connection->paused_link);
    else if (pause == PAUSE_LOADING)
        list_append(&awaiting_loads, &connection->paused_link);
    else if (pause == PAUSE_ALARM)
        block(connection);
}

static bool has_too_many_replies(const struct connection *connection) {
    return unlikely(output_pending(&connection->output) > UNREAD_REPLIES_MAX) &&
           output_end(&connection->output) > connection->replies_begin + UNREAD_REPLIES_MAX;
}

bool backpressure_check_replies(struct connection *connection) {
    if (!has_too_many_replies(connection))
        return false;
    backpressure_pause(connection, PAUSE_REPLIES);
    return true;
}

static ALWAYS_INLINE bool outruns_broker(const struct connection *connection) {
    return storage_stalls(connection->journalled) ||
           (unlikely(connection->made_dead_letters) && dead_letters_pile_up());
}

/* For when an alarm is up. What moves within the broker takes memory until it has been published,
 * so holding it back could keep the memory alarm up for ever. */
static bool heeds_alarm(const struct connection *connection) {
    return broker.disk_alarm || !connection->moves_within;
}

bool backpressure_check_publish(struct connection *connection) {
    if (broker_blocks_publishers() && heeds_alarm(connection))
        backpressure_pause(connection, PAUSE_ALARM);
    else if (unlikely(outruns_broker(connection)))
        backpressure_pause(connection, PAUSE_WRITING);
    else
        return backpressure_check_replies(connection);
    return true;
}

bool backpressure_check_definition(struct connection *connection) {
    if (!connection->journalled || !journal_is_backed_up())
        return false;
    backpressure_pause(connection, PAUSE_DEFINING);
    return true;
}

void backpressure_note_sent(struct connection *connection) {
    if (!has_too_many_replies(connection))
        backpressure_pause(connection, PAUSE_TURN);
}

void backpressure_hold(struct connection *connection, size_t bytes) {
    connection->held_bytes += bytes;
    connection->held_at_ms = clock_steady_ms;
}

void backpressure_release(struct connection *connection, size_t bytes) {
    connection->held_bytes -= bytes;
}

void backpressure_resume(void) {
    while (!list_is_empty(&due)) {
        struct connection *connection = LIST_FIRST_OF(&due, struct connection, paused_link);
        backpressure_lift(connection);
        input_resume(connection);
    }
}

static void unblock(bool alarm) {
    list_for_each (link, &blocked) {
        struct connection *connection = CONTAINER_OF(link, struct connection, paused_link);
        if (alarm && heeds_alarm(connection))
            continue;
        if (connection->wants_blocked_notify)
            connection_send(connection, 0, &(struct method){.id = CONNECTION_UNBLOCKED});
        backpressure_pause(connection, PAUSE_TURN);
    }
}

void backpressure_review(void) {
    bool alarm = broker_blocks_publishers();
    list_for_each (link, &awaiting_writes) {
        struct connection *connection = CONTAINER_OF(link, struct connection, paused_link);
        /* In an alarm a publisher goes on as well, to be told that it is blocked. */
        if (connection->pause == PAUSE_DEFINING
                ? !journal_is_backed_up()
                : (alarm && heeds_alarm(connection)) || !outruns_broker(connection))
            backpressure_pause(connection, PAUSE_TURN);
    }
    while (loads_seen != cache.loads && !list_is_empty(&awaiting_loads))
        backpressure_pause(LIST_FIRST_OF(&awaiting_loads, struct connection, paused_link),
                           PAUSE_TURN);
    loads_seen = cache.loads;
    if (likely(!broker.disk_alarm))
        unblock(alarm);
    if (unlikely(broker.memory_alarm) && !timer_is_running(&hoard_timer))
        timer_start(&hoard_timer, HOARD_CHECK_MS);
    list_append_all(&due, &awaiting_turn);
}

bool backpressure_has_waiting(void) {
    return !list_is_empty(&due);
}

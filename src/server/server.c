/* Listeners, and the end of each turn of the loop: go on with paused input, do the broker's
 * scheduled work, then write once to each socket. */
#include "server/server.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "amqp/reply.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/work.h"
#include "server/backpressure.h"
#include "server/confirms.h"
#include "server/gate.h"
#include "server/input.h"

enum {
    ACCEPTS_PER_TURN = 64,
    ACCEPT_RETRY_MS = 100,
    /* Clients do not get the last descriptors, which reloading and the HTTP API need. */
    RESERVED_DESCRIPTORS_MAX = 64,
    TRIM_AFTER_MS = 1000,
    STOP_TIMEOUT_MS = 1000,
};

struct listener {
    ev_io acceptor;
    struct timer retry_timer;
};

struct server_totals server_totals;

static struct vector listeners;
static rlim_t descriptor_limit;
static ev_prepare turn_end;
static ev_idle more_work; /* keeps the loop from sleeping while it is active */
static struct timer trim_timer;
static bool just_trimmed;
static struct timer stop_timer;
static void (*on_stopped)(void);

static void on_accept_retry(struct timer *timer) {
    ev_io_start(EV_DEFAULT, &CONTAINER_OF(timer, struct listener, retry_timer)->acceptor);
}

static void on_acceptable(struct ev_loop *loop, ev_io *acceptor, UNUSED int events) {
    static struct log_limit log_limit;
    for (size_t i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct sockaddr_storage peer;
        int socket = accept4(acceptor->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0 && (rlim_t)socket < descriptor_limit) {
            connection_create(socket, (struct sockaddr *)&peer);
        } else if (socket >= 0) {
            close(socket);
            log_limited(&log_limit, LOG_LEVEL_ERROR,
                        "a connection was refused: too many open files (raise `ulimit -n`)");
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            log_limited(&log_limit, LOG_LEVEL_ERROR, "cannot accept: %s", strerror(errno));
            ev_io_stop(loop, acceptor);
            timer_start(&CONTAINER_OF(acceptor, struct listener, acceptor)->retry_timer,
                        ACCEPT_RETRY_MS);
            return;
        } else {
            return;
        }
    }
}

void server_add_listener(int socket) {
    struct listener *listener = memory_alloc(sizeof *listener);
    timer_init(&listener->retry_timer, on_accept_retry);
    ev_io_init(&listener->acceptor, on_acceptable, socket, EV_READ);
    ev_io_start(EV_DEFAULT, &listener->acceptor);
    vector_push(&listeners, listener);
}

static void close_listeners(void) {
    for (size_t i = 0; i < listeners.count; i++) {
        struct listener *listener = listeners.items[i];
        timer_stop(&listener->retry_timer);
        ev_io_stop(EV_DEFAULT, &listener->acceptor);
        close(listener->acceptor.fd);
        memory_free(listener, sizeof *listener);
    }
    vector_free(&listeners);
}

static void drop_connections(UNUSED struct timer *timer) {
    list_for_each (link, &connections)
        connection_destroy(CONTAINER_OF(link, struct connection, link), "the broker is stopping");
}

static void on_trim(UNUSED struct timer *timer) {
    memory_trim();
    just_trimmed = true;
}

static void on_more_work(UNUSED struct ev_loop *loop, UNUSED ev_idle *watcher, UNUSED int events) {
}

static void on_turn_end(struct ev_loop *loop, UNUSED ev_prepare *watcher, UNUSED int events) {
    backpressure_resume();
    channels_requeue();
    work_run();
    gates_review();
    confirms_review();
    connections_flush();
    backpressure_review();
    if (backpressure_has_waiting() || channels_are_requeueing() || work_is_waiting() ||
        connections_have_output())
        ev_idle_start(loop, &more_work);
    else
        ev_idle_stop(loop, &more_work);

    /* Any turn may leave memory to trim, except the one that did it: an idle broker sleeps. */
    if (!timer_is_running(&trim_timer) && !just_trimmed)
        timer_start(&trim_timer, TRIM_AFTER_MS);
    just_trimmed = false;

    if (unlikely(on_stopped) && list_is_empty(&connections)) {
        void (*stopped)(void) = on_stopped;
        on_stopped = NULL;
        stopped();
    }
}

void server_init(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        files.rlim_cur = files.rlim_max;
    rlim_t reserve = files.rlim_cur / 8;
    descriptor_limit =
        files.rlim_cur - (reserve < RESERVED_DESCRIPTORS_MAX ? reserve : RESERVED_DESCRIPTORS_MAX);

    backpressure_init();
    timer_init(&trim_timer, on_trim);
    timer_init(&stop_timer, drop_connections);
    ev_idle_init(&more_work, on_more_work);
    ev_prepare_init(&turn_end, on_turn_end);
    ev_set_priority(&turn_end, EV_MINPRI); /* after whatever else prepares, and may publish */
    ev_prepare_start(EV_DEFAULT, &turn_end);
}

void server_stop(void (*stopped)(void)) {
    struct error error;
    error_format(&error, REPLY_CONNECTION_FORCED,
                 "broker forced connection closure with reason 'shutdown'");
    close_listeners();
    /* Acknowledgements that have reached this machine count. */
    list_for_each (link, &connections)
        input_catch_up(CONTAINER_OF(link, struct connection, link));
    broker.stopping = true;
    list_for_each (link, &connections)
        connection_fail(CONTAINER_OF(link, struct connection, link), &error, METHOD_NONE);
    on_stopped = stopped;
    timer_start(&stop_timer, STOP_TIMEOUT_MS);
}

void server_deinit(void) {
    close_listeners();
    drop_connections(NULL);
    while (channels_are_requeueing())
        channels_requeue();
    backpressure_deinit();
    timer_stop(&trim_timer);
    timer_stop(&stop_timer);
    ev_idle_stop(EV_DEFAULT, &more_work);
    ev_prepare_stop(EV_DEFAULT, &turn_end);
}

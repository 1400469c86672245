/* libmicrohttpd on the broker's loop: its epoll descriptor is one watcher and its timeout one
 * timer, so without a connection nothing wakes up.
 *
 * The control socket has a daemon of its own, so that a crowd on TCP cannot lock the operator out.
 * The library's own timeout starts again with every byte, so each connection also
 * has a deadline. */
#include "http/http.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "broker/broker.h"
#include "http/access.h"
#include "http/routes.h"
#include "server/listener.h"

enum {
    CONNECTIONS_MAX = 256, /* of each daemon */
    HEADER_BYTES_MAX = 32 * KIB,
    BODY_BYTES_MAX = MIB,
    SILENCE_SECONDS = 60,
};

struct daemon {
    struct MHD_Daemon *handle;
    ev_io ready;
    struct timer due;
};

struct peer {
    int socket;
    struct timer deadline;
    struct request request; /* the current one */
    size_t body_bytes;
};

static struct daemon control_daemon;
static struct daemon tcp_daemon;
static struct vector listeners;

/* The library owns the socket: it sees the end of the stream, and closes it. */
static void on_deadline(struct timer *timer) {
    shutdown(CONTAINER_OF(timer, struct peer, deadline)->socket, SHUT_RDWR);
}

static void renew_deadline(struct peer *peer) {
    ev_now_update(EV_DEFAULT); /* a reload may have taken a while */
    timer_start(&peer->deadline, (int64_t)broker.limits.handshake_timeout_ms);
}

static void on_connection(UNUSED void *daemon, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event) {
    struct peer *peer = *context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        timer_stop(&peer->deadline);
        memory_free(peer, sizeof *peer);
        return;
    }
    *context = peer = memory_alloc_zeroed(sizeof *peer);
    peer->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    timer_init(&peer->deadline, on_deadline);
    renew_deadline(peer);
}

/* An answer at this point ends the connection, with the body unread. */
static enum MHD_Result on_headers(struct request *request) {
    struct response refusal;
    if (!access_admit(request, &refusal))
        return response_send(request, refusal);
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (length && strtoull(length, NULL, 10) > BODY_BYTES_MAX)
        return response_send(request, response_error(MHD_HTTP_CONTENT_TOO_LARGE, "too_large",
                                                     "the body is larger than 1 MiB"));
    return MHD_YES;
}

/* Called for the headers, for each piece of the body, and once more at the end. */
static enum MHD_Result on_request(void *daemon, struct MHD_Connection *connection, const char *path,
                                  const char *method, UNUSED const char *version,
                                  UNUSED const char *piece, size_t *piece_size, void **begun) {
    struct peer *peer =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!*begun) {
        *begun = peer;
        peer->request = (struct request){connection, method, path,
                                         .from_control_socket = daemon == &control_daemon};
        peer->body_bytes = 0;
        return on_headers(&peer->request);
    }
    if (*piece_size > 0) { /* no route reads a body */
        peer->body_bytes += *piece_size;
        *piece_size = 0;
        return peer->body_bytes <= BODY_BYTES_MAX ? MHD_YES : MHD_NO;
    }
    enum MHD_Result result = routes_answer(&peer->request);
    renew_deadline(peer);
    return result;
}

static size_t keep_escapes(UNUSED void *closure, UNUSED struct MHD_Connection *connection,
                           char *text) {
    return strlen(text);
}

static void daemon_run(struct daemon *daemon) {
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    MHD_run(daemon->handle);
    if (MHD_get_timeout(daemon->handle, &timeout_ms) == MHD_YES)
        timer_start(&daemon->due, (int64_t)timeout_ms);
    else
        timer_stop(&daemon->due);
}

static void on_daemon_ready(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events) {
    daemon_run(CONTAINER_OF(watcher, struct daemon, ready));
}

static void on_daemon_due(struct timer *timer) {
    daemon_run(CONTAINER_OF(timer, struct daemon, due));
}

static void daemon_start(struct daemon *daemon) {
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES_MAX, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_SECONDS, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, NULL},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_escapes, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    daemon->handle =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request,
                         daemon, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!daemon->handle)
        log_fatal("cannot start the HTTP server: %s", strerror(errno));
    int epoll = MHD_get_daemon_info(daemon->handle, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    ev_io_init(&daemon->ready, on_daemon_ready, epoll, EV_READ);
    ev_io_start(EV_DEFAULT, &daemon->ready);
    timer_init(&daemon->due, on_daemon_due);
}

static void daemon_stop(struct daemon *daemon) {
    ev_io_stop(EV_DEFAULT, &daemon->ready);
    timer_stop(&daemon->due);
    MHD_stop_daemon(daemon->handle);
}

static void daemon_accept(struct daemon *daemon, int socket, const struct sockaddr *peer,
                          socklen_t size) {
    static struct log_limit limit;
    if (MHD_add_connection(daemon->handle, socket, peer, size) != MHD_YES)
        log_limited(&limit, LOG_LEVEL_WARNING, "refused an HTTP connection: the limit is %d",
                    CONNECTIONS_MAX);
    daemon_run(daemon);
}

static void on_control_client(int socket, const struct sockaddr *peer, socklen_t size) {
    daemon_accept(&control_daemon, socket, peer, size);
}

static void on_tcp_client(int socket, const struct sockaddr *peer, socklen_t size) {
    daemon_accept(&tcp_daemon, socket, peer, size);
}

void http_start(int control_socket) {
    daemon_start(&control_daemon);
    daemon_start(&tcp_daemon);
    listeners_open(&listeners, control_socket, LISTENER_FOR_OPERATORS, on_control_client);
}

void http_add_listener(int socket) {
    listeners_open(&listeners, socket, LISTENER_FOR_OPERATORS, on_tcp_client);
}

void http_stop(void) {
    listeners_close(&listeners);
    daemon_stop(&control_daemon);
    daemon_stop(&tcp_daemon);
}

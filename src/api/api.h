/* The management API without a transport: routes, and calls of them.
 *
 * A call is a method, a path, a query, a body and a user. Its route's step runs at once, and then
 * once a turn, each time with a fresh share (base/turn.h), until it returns TASK_DONE. The answer
 * is held back until all that the steps wrote to the journal, or relied on, is durable. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "broker/client.h"
#include "broker/task.h"
#include "server/address.h"
#include "store/worker.h"

enum api_status {
    API_OK = 200,
    API_CREATED = 201,
    API_NO_CONTENT = 204,
    API_BAD_REQUEST = 400,
    API_UNAUTHORIZED = 401,
    API_FORBIDDEN = 403,
    API_NOT_FOUND = 404,
    API_METHOD_NOT_ALLOWED = 405,
    API_PRECONDITION_FAILED = 412,
    API_TOO_LARGE = 413,
    API_TOO_MANY_REQUESTS = 429,
    API_INTERNAL_ERROR = 500,
    API_UNAVAILABLE = 503,
};

#define API_JSON_TYPE "application/json"

struct api_call;

/* To go on with another function, a step stores it in `call->step` and returns TASK_BUSY. */
typedef enum task_state api_step(struct api_call *call);

/* The body of a PUT or a POST is a JSON object of up to 1 MiB, or empty, unless these say else. */
enum api_route_flag {
    API_IGNORES_BODY = 1 << 0,
    API_TAKES_MESSAGE = 1 << 1,     /* it may hold the largest message */
    API_TAKES_DEFINITIONS = 1 << 2, /* it may have 256 MiB, and stays in `body_text`, unparsed */
    API_FOR_MONITORS = 1 << 3,      /* the tag `monitoring` opens every vhost */
    API_HANDS_OUT = 1 << 4,         /* its answer leaves even if the disk stays stalled */
    API_ANY_VHOST = 1 << 5,         /* its ":vhost" is a name like any other */
    API_RUNS_LONG = 1 << 6,         /* no transport limits its time */
};

/* In a path, a segment that starts with ':' stands for any name; a route that spells the segment
 * out wins. ":vhost" must name a vhost, in which the user has a permission or is administrator. */
struct api_route {
    const char *method;
    const char *path;
    unsigned tag; /* the enum user_tag that it needs; 0 if it needs no login at all */
    unsigned flags;
    api_step *step;
    const void *detail; /* for a step that serves several routes */
};

/* Adds the routes of api/ itself; and forgets all routes. */
void api_init(void);
void api_deinit(void);
/* Adds a static table, which ends with a route of all zeroes. */
void api_register(const struct api_route *routes);

enum { API_NAMES_MAX = 5, API_DURABLE_WAIT_MS = 30000 };

struct api_call {
    /* What is asked. The call owns all of it. */
    const struct api_route *route;
    struct bytes names[API_NAMES_MAX]; /* the path's, decoded, in order */
    json_t *query;                     /* an object of strings */
    json_t *body;                      /* an object; NULL for a route that takes none */
    char *body_text;                   /* from malloc */
    size_t body_size;
    struct user *user;    /* NULL only where the route needs no login */
    struct client client; /* the user at work in ":vhost", if the route has that */

    /* Who asks. `progressed` is told of each later step that leaves an answer or more text. It must
     * not free the call. */
    char address[ADDRESS_TEXT_MAX]; /* of a peer on the network; or empty */
    bool wants_text;                /* in place of `json` */
    bool takes_rows; /* no step is taken until it has emptied the array that `json` is */
    bool skips_disk; /* the answer does not wait for the journal */
    void (*progressed)(struct api_call *call);
    void *caller;

    /* The steps'. `free_state` is called when they are done, or the call is given up. */
    api_step *step;
    void *state;
    void (*free_state)(void *state);

    /* The answer: `json`, or `text`, or `stream`, or none of them. */
    bool is_answered; /* it may be read; only a stream goes on until `is_done` */
    bool is_done;
    unsigned status;
    json_t *json;
    bool is_heavy; /* set by a step whose `json` is too large to write out on the loop */
    char *text;    /* from malloc */
    size_t text_size;
    bool is_streamed;
    struct buffer stream; /* the steps append; the caller takes from the front */
    size_t shown_bytes;   /* of messages; they count in api_shown_bytes until the call is freed */
    const char *content_type;
    const char *header_name; /* one further header, or NULL */
    struct buffer header_value;

    /* For call.c. */
    struct task task;
    struct job job;
    void (*run_aside)(struct api_call *call);
    bool is_running;
    bool is_aside;
    bool is_abandoned;
    bool has_large_body;
    uint64_t batch;
    int64_t done_at_ms;
};

/* Of all calls together. Answers lie outside base/memory.h, and a reader may be slow. */
extern size_t api_shown_bytes;

/* For a transport, in this order. `target` is a percent-encoded path, perhaps with a query. If
 * there is no such route, the call has none, and admitting it gives 404 or 405. */
struct api_call *api_call_create(const char *method, const char *target);
/* False, with the answer made, if the user may not make the call. */
bool api_call_admit(struct api_call *call, struct user *user);
size_t api_call_body_bytes_max(const struct api_call *call);
/* Takes `body`, or else parses `body_text`. The call may be answered when this returns. */
void api_call_start(struct api_call *call);
/* The last three at once, for a caller within the broker, which has all of `body_text`. */
void api_call_run(struct api_call *call, struct user *user);
/* In place of the rest, for a refusal of the transport's own: before and after it makes that. */
void api_call_drop_answer(struct api_call *call);
void api_call_conclude(struct api_call *call);
/* At any time but from the call's own steps. What was done stays done. */
void api_call_free(struct api_call *call);

/* For steps. Each of these makes the answer and returns TASK_DONE. `json` is taken, or NULL. */
enum task_state api_answer(struct api_call *call, unsigned status, json_t *json);
/* Copies the bytes. */
enum task_state api_answer_bytes(struct api_call *call, const char *content_type,
                                 struct bytes content);
/* {"error": the name of the status, "reason": the text} */
enum task_state api_refuse(struct api_call *call, unsigned status, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* The same for an error of the broker's, whose code decides the status. */
enum task_state api_fail(struct api_call *call, const struct error *error);
enum task_state api_not_found(struct api_call *call);

/* Answers 200 with whatever this and later steps append to `call->stream`. No step is taken while
 * much of that is unread, so a slow reader costs little memory. */
void api_begin_stream(struct api_call *call, const char *content_type);
void api_put_json(struct buffer *out, const json_t *value);

/* Has another thread call `run`, which may touch nothing but the call's JSON, texts and state, and
 * must not use base/memory.h. `then` is the next step. Return what this returns. */
enum task_state api_work_aside(struct api_call *call, void (*run)(struct api_call *call),
                               api_step *then);

/* A value of the query, or NULL. */
const char *api_query(const struct api_call *call, const char *key);
bool api_query_is_true(const struct api_call *call, const char *key);
/* Whether the user is an administrator, or has a permission in the vhost. */
bool api_sees_vhost(const struct api_call *call, const struct vhost *vhost);

/* As a client has it. */
static inline const char *api_address(const struct api_call *call) {
    return call->address[0] ? call->address : NULL;
}

static inline bool api_has_tag(const struct api_call *call, enum user_tag tag) {
    return call->user->known_tags & tag;
}

/* 204 for a change that succeeded, or else the error. */
static inline enum task_state api_answer_change(struct api_call *call, bool succeeded,
                                                const struct error *error) {
    return succeeded ? api_answer(call, API_NO_CONTENT, NULL) : api_fail(call, error);
}

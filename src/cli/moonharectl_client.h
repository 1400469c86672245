/* moonharectl's side of the HTTP API. A failure prints one line and ends the process with 1. */
#pragma once

#include <jansson.h>

#include "base/compiler.h"

enum { HTTP_OK = 200, HTTP_BAD_REQUEST = 400, HTTP_UNAVAILABLE = 503 };

/* The broker at `url`, or if that is NULL, the one whose control socket is in `data_dir`. */
struct target {
    const char *url;
    const char *data_dir;
};

struct answer {
    long status;
    json_t *body; /* an object, which the caller owns */
};

/* Returns the answer if its status is 200 or `other_status`. `method` is GET or POST. */
struct answer client_call(const struct target *target, const char *method, const char *path,
                          long other_status);
/* Writes a string of the answer to `out`, with control characters made harmless. */
void client_print_text(FILE *out, const json_t *string);

/* Lua scripts. Each has a sandboxed interpreter of its own, and offers exchange types.
 * Only the loop thread may use them. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/vector.h"

struct script;

/* Nothing here needs to outlive script_load. */
struct script_settings {
    const char *path;
    struct bytes options; /* a valid field table, which becomes moonhare.options */
    uint64_t memory_bytes;
    uint64_t time_ms; /* of CPU time, for one call */
};

/* Runs the file. The text of an error names file and line. */
struct script *script_load(const struct script_settings *settings, struct error *error);
/* Appends the script's `struct exchange_type *`, which live as long as it does. */
void script_append_types(const struct script *script, struct vector *types);
/* No exchange may have a state of its types any more. Does nothing for NULL. */
void script_free(struct script *script);

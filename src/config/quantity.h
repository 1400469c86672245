/* Sizes and durations as people write them: 512MiB, 1.5 GB, 30m. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QUANTITY_TEXT_MAX = 32 };

struct unit {
    const char *name;
    uint64_t factor;
};

struct measure {
    const char *description;
    const struct unit *units; /* from the smallest up, and then one without a name */
};

extern const struct measure measure_bytes;
extern const struct measure measure_ms;

/* Reads a number and a unit in any letter case, or a whole number of the smallest unit.
 * Rounds to a whole number; what is too large becomes UINT64_MAX. */
bool quantity_parse(const struct measure *measure, const char *text, uint64_t *value);
/* Writes the value in the largest unit that divides it, and returns `text`. */
const char *quantity_format(const struct measure *measure, uint64_t value,
                            char text[QUANTITY_TEXT_MAX]);

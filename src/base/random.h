/* Unpredictable bytes and names, from the kernel. */
#pragma once

#include "base/bytes.h"

enum { RANDOM_NAME_MAX = 64 };

/* `size` is at most 256. */
void random_fill(void *target, size_t size);
/* Writes `prefix` and 22 random URL-safe characters into `storage`, and returns a view of them. */
struct bytes random_name(struct bytes prefix, uint8_t storage[RANDOM_NAME_MAX]);

/* What the machine offers, for defaults that depend on it. */
#pragma once

#include <stdint.h>

/* Its RAM, or the limit of this process's control group (version 1 or 2) if that is lower. */
uint64_t machine_memory_bytes(void);

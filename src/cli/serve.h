/* `moonhare serve`: the life of the broker's process. */
#pragma once

#include "config/settings.h"

/* Runs until SIGTERM or SIGINT, and returns the exit status. Needs memory_init and clock_init. */
int serve(const struct flags *flags);

/* `moonhare repair`. */
#pragma once

#include "config/settings.h"

/* Returns the exit status. */
int repair(const struct flags *flags);

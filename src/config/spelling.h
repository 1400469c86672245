/* How far a mistyped word is from a known one. */
#pragma once

#include <stddef.h>

/* The number of letters to add, drop or change, whatever their case. Looks at 64 of each word. */
size_t spelling_distance(const char *a, const char *b);

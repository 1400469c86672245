/* Free space on the disk, and the reserve: a file that is given up when the journal finds the disk
 * full, so that consumers' settlements can still be written and can free the rest. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct space {
    /* As last measured, less what has been written since. 0 after a write has failed. */
    int64_t free_bytes;
    bool has_reserve;
};

extern struct space space;

/* Measures again, off the loop, and makes the reserve if it is missing and there is room. */
void space_probe(void);
void space_note_write(size_t bytes);
/* A write failed, and will be tried again. */
void space_note_failure(const char *name, int result);
/* For the journal's worker. Returns whether there was a reserve to give up. */
bool space_release_reserve(void);

/* Gives it up, off the loop, if nothing else can be written: for work that frees more than it
 * takes. */
void space_draw_on_reserve(void);

/* Whether publishers have to wait: less than `limit_bytes`, or than the store needs, is free. */
bool space_is_low(uint64_t limit_bytes);
/* Whether this much may be written and still leave the journal some room. */
bool space_allows(size_t bytes);

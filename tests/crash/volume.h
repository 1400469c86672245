/* A simulated folder, which outlives the processes that use it, and knows what of it is durable. */
#pragma once

#include "store/disk.h"

/* Never fails but for a lack of space. faults.h puts trouble in front of it. */
extern const struct disk volume_disk;

/* Call once, before any fork. */
void volume_init(void);
/* Empties it. */
void volume_format(uint64_t capacity_bytes);
/* From now on this process has a copy of its own. No other may be running meanwhile. */
void volume_detach(void);

const char *volume_name_of(int file);
uint64_t volume_used_bytes(void);
/* Something else takes all the free space; and gives it back. */
void volume_crowd(bool crowded);
void volume_leave_free(uint64_t bytes);
/* Makes it so large that it never fills. */
void volume_enlarge(void);
/* Logs the files and their sizes. */
void volume_describe(void);

/* The process has gone. What it did not sync stays visible, and at risk. */
void volume_close_files(void);
/* Each sector, length and change of a name that was not synced is kept or lost, by chance. */
void volume_cut_power(void);

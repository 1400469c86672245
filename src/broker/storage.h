/* The broker's storage as a whole: opening it, its part in each turn, its upkeep, and closing it.
 * Without it the broker works all the same, with everything in memory. */
#pragma once

#include "base/error.h"
#include "store/disk.h"

/* Recovers into a broker that has just been initialised. It starts no threads: see workers_start.
 * `path` names the folder in messages. If it fails, go on to broker_deinit. */
bool storage_open(const struct disk *disk, const char *path, struct error *error);
/* Writes a last checkpoint, if there is room, and records nothing after it. Needs no threads to be
 * running. False if not even the journal could be written. */
bool storage_close(struct error *error);
/* For broker_deinit, once all queues are gone. */
void storage_deinit(void);

/* Last in each turn: seals a batch, evicts and loads pages, and goes on with a checkpoint. */
void storage_run(void);
bool storage_is_waiting(void);
/* Without threads: runs until nothing more can be done. */
void storage_drain(void);

/* Whether a publisher has to wait for the disk to catch up. Only one whose messages are being
 * journalled waits for the journal. */
bool storage_stalls(bool journalled);
/* Refuses so many bytes of messages, if the journal would get stuck on them. */
bool storage_check_room(size_t bytes, struct error *error);

/* `moonhare repair`: reads all of a data folder, and leaves one that has whatever was readable. */
#pragma once

#include "base/error.h"
#include "store/disk.h"

/* In place of storage_open and storage_close. Logs each damage, the copy that is kept of its file,
 * and what was lost. */
bool storage_repair(const struct disk *disk, const char *path, struct error *error);

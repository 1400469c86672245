#include "faults.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "machine.h"
#include "store/store.h"
#include "volume.h"

struct faults faults;
static size_t full_calls_left;
static size_t descriptorless_calls_left;

void faults_stop(void) {
    faults.calls_to_crash = 0;
    faults.full_rarity = faults.descriptor_rarity = faults.device_rarity = 0;
    full_calls_left = descriptorless_calls_left = 0;
}

void crash(void) {
    exit(one_in(3) ? ENDED_KILLED : ENDED_POWERLESS);
}

static bool strikes(size_t rarity) {
    return rarity > 0 && one_in(rarity);
}

static bool lasts(size_t *calls_left, size_t rarity) {
    if (*calls_left > 0)
        --*calls_left;
    else if (strikes(rarity))
        *calls_left = any_scale(1, 32);
    return *calls_left > 0;
}

static void pass_time(unsigned traits) {
    if (faults.meanwhile)
        faults.meanwhile();
    if (faults.calls_to_crash == 0 || !((traits | TRAIT_ANY) & faults.counted_trait))
        return;
    faults.calls_to_crash--;
    if (faults.calls_to_crash == 0 && faults.counted_trait != TRAIT_ANY) {
        faults.counted_trait = TRAIT_ANY;
        faults.calls_to_crash = any_below(4);
    }
    if (faults.calls_to_crash == 0)
        crash();
}

/* Returns 0 if the call is to go ahead. */
static int begin(const char *action, const char *name, unsigned traits) {
    pass_time(traits);
    int result = 0;
    if (traits & TRAIT_NEEDS_SPACE && lasts(&full_calls_left, faults.full_rarity))
        result = -ENOSPC;
    else if (traits & TRAIT_NEEDS_DESCRIPTOR &&
             lasts(&descriptorless_calls_left, faults.descriptor_rarity))
        result = -EMFILE;
    else if (strikes(faults.device_rarity))
        result = -EIO;
    faults.calls++;
    faults.failed_any |= result < 0;
    faults.failed_read |= result < 0 && traits & TRAIT_READS;
    faults.broke_device |= result == -EIO;
    log_info("disk: %s %s%s%s", action, name, result ? ": " : "", result ? strerror(-result) : "");
    return result;
}

static int end(int result) {
    pass_time(0);
    return result;
}

static int open_file(const char *name, enum disk_mode mode) {
    int result =
        begin("open", name,
              TRAIT_NEEDS_DESCRIPTOR |
                  (mode == DISK_READ ? TRAIT_READS : TRAIT_NEEDS_SPACE | TRAIT_CHANGES_FOLDER));
    return result ? result : volume_disk.open(name, mode);
}

static void close_file(int file) {
    volume_disk.close(file);
}

static int64_t read_file(int file, void *data, size_t size, uint64_t offset) {
    int result = begin("read", volume_name_of(file), TRAIT_READS);
    return result ? result : volume_disk.read(file, data, size, offset);
}

static int write_file(int file, const void *data, size_t size, uint64_t offset) {
    const char *name = volume_name_of(file);
    bool may_tear = size > DISK_BLOCK && strstr(name, FILE_JOURNAL);
    int result = begin("write", name, TRAIT_NEEDS_SPACE | (may_tear ? TRAIT_MAY_TEAR_BATCH : 0));
    if (result < 0 || faults.calls_to_crash == 1)
        volume_disk.write(file, data, any_below(size / DISK_BLOCK + 1) * DISK_BLOCK, offset);
    pass_time(0);
    return end(result ? result : volume_disk.write(file, data, size, offset));
}

static int allocate(int file, uint64_t size) {
    int result = begin("allocate", volume_name_of(file), TRAIT_NEEDS_SPACE);
    return result ? result : volume_disk.allocate(file, size);
}

static bool is_ignored(const char *name) {
    return faults.ignored_sync && bytes_start_with(bytes_of(name), bytes_of(faults.ignored_sync));
}

static int sync_file(int file) {
    const char *name = volume_name_of(file);
    int result = begin("sync", name, strstr(name, FILE_JOURNAL) ? 0 : TRAIT_CHANGES_FOLDER);
    return end(result || is_ignored(name) ? result : volume_disk.sync(file));
}

static int sync_folder(void) {
    int result = begin("sync", "folder", TRAIT_CHANGES_FOLDER);
    return end(result || is_ignored("folder") ? result : volume_disk.sync_folder());
}

static int rename_file(const char *from, const char *to) {
    int result = begin("rename to", to, TRAIT_NEEDS_SPACE | TRAIT_CHANGES_FOLDER);
    return result ? result : volume_disk.rename(from, to);
}

static int remove_file(const char *name) {
    int result = begin("remove", name, TRAIT_CHANGES_FOLDER);
    return end(result ? result : volume_disk.remove(name));
}

static int64_t size_of(const char *name) {
    int result = begin("size", name, 0);
    return result ? result : volume_disk.size(name);
}

static int list_files(void (*visit)(const char *name, void *context), void *context) {
    int result = begin("list", "folder", TRAIT_NEEDS_DESCRIPTOR);
    return result ? result : volume_disk.list(visit, context);
}

static int64_t free_bytes(void) {
    int result = begin("measure", "folder", 0);
    return result ? result : volume_disk.free_bytes();
}

const struct disk faulty_disk = {
    open_file,   close_file,  read_file,   write_file, allocate,   sync_file,
    sync_folder, rename_file, remove_file, size_of,    list_files, free_bytes,
};

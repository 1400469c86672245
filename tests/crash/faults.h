/* The disk that the broker gets: the volume, behind calls that fail and power that goes. */
#pragma once

#include "store/disk.h"

/* What a call is like. */
enum trait {
    TRAIT_ANY = 1 << 0,
    TRAIT_NEEDS_SPACE = 1 << 1,
    TRAIT_NEEDS_DESCRIPTOR = 1 << 2,
    TRAIT_READS = 1 << 3,
    TRAIT_CHANGES_FOLDER = 1 << 4, /* or syncs anything but the journal */
    TRAIT_MAY_TEAR_BATCH = 1 << 5,
};

struct faults {
    /* The process ends about when so many calls with the trait have come, or never if it is 0. */
    uint64_t calls_to_crash;
    enum trait counted_trait;
    /* One call in so many starts such trouble, or none if it is 0. */
    size_t full_rarity;
    size_t descriptor_rarity;
    size_t device_rarity;
    /* Syncs of the files whose names start so, or of the "folder", do nothing. May be NULL. */
    const char *ignored_sync;
    /* Called while a call is under way, for other threads to go on. May be NULL. */
    void (*meanwhile)(void);

    uint64_t calls;
    bool failed_any;
    bool failed_read;
    bool broke_device;
};

extern struct faults faults;
extern const struct disk faulty_disk;

/* No more calls fail or crash. */
void faults_stop(void);
/* Ends the process, by a kill or a power cut. */
_Noreturn void crash(void);

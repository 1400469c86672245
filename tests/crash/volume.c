/* Every block, length and name is held twice: as it is seen, and as it is durable. */
#include "volume.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "machine.h"

enum {
    SECTOR = 512,
    BLOCKS_MAX = 1 << 15,
    FILE_BLOCKS_MAX = 1 << 12,
    FILES_MAX = 2048,
    RENAMINGS_MAX = 256,
};

struct name {
    char text[32]; /* empty: none */
};

struct file {
    struct name name;
    struct name durable_name;
    uint64_t size;
    uint64_t durable_size;
    size_t block_count;
    unsigned opened;
    bool exists;
    bool in_blocks; /* it was last opened for writing with DISK_BLOCKS */
};

static struct volume {
    struct ledger {
        uint64_t capacity_bytes;
        bool crowded;
        uint64_t crowded_bytes; /* the capacity while it is */
        size_t file_end;
        size_t block_end;
        size_t free_count;
        size_t renaming_count;
    } ledger;
    /* Creations and removals too, since the last sync of the folder. */
    struct renaming {
        int file;
        struct name name;
    } renamings[RENAMINGS_MAX];
    struct file files[FILES_MAX];
    uint16_t free_blocks[BLOCKS_MAX];
    bool dirty[BLOCKS_MAX];
    uint16_t blocks_of[FILES_MAX][FILE_BLOCKS_MAX];
    _Alignas(DISK_BLOCK) uint8_t seen[BLOCKS_MAX][DISK_BLOCK];
    uint8_t durable[BLOCKS_MAX][DISK_BLOCK];
} * volume;

static int backing;

static void map_volume(int flags) {
    volume = mmap(volume, sizeof *volume, PROT_READ | PROT_WRITE, flags, backing, 0);
    if (volume == MAP_FAILED)
        abort();
}

void volume_init(void) {
    backing = memfd_create("volume", 0);
    if (ftruncate(backing, sizeof *volume) < 0)
        abort();
    map_volume(MAP_SHARED);
}

void volume_detach(void) {
    map_volume(MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE);
}

void volume_format(uint64_t capacity_bytes) {
    volume->ledger = (struct ledger){.capacity_bytes = capacity_bytes};
}

/* Space */

static size_t blocks_for(uint64_t size) {
    return (size + DISK_BLOCK - 1) / DISK_BLOCK;
}

uint64_t volume_used_bytes(void) {
    uint64_t bytes = 0;
    for (const struct file *file = volume->files; file < volume->files + volume->ledger.file_end;
         file++)
        bytes += file->name.text[0] || file->opened ? blocks_for(file->size) * DISK_BLOCK : 0;
    return bytes;
}

static int64_t free_bytes(void) {
    const struct ledger *ledger = &volume->ledger;
    uint64_t capacity = ledger->crowded ? ledger->crowded_bytes : ledger->capacity_bytes;
    return (int64_t)(capacity - volume_used_bytes());
}

void volume_crowd(bool crowded) {
    volume->ledger.crowded = crowded;
    volume->ledger.crowded_bytes = volume_used_bytes();
}

void volume_leave_free(uint64_t bytes) {
    volume->ledger.capacity_bytes = volume_used_bytes() + bytes;
    volume_crowd(false);
}

void volume_enlarge(void) {
    volume_leave_free((uint64_t)BLOCKS_MAX * DISK_BLOCK);
}

static void set_block_count(int number, size_t count) {
    struct ledger *ledger = &volume->ledger;
    struct file *file = &volume->files[number];
    while (file->block_count > count)
        volume->free_blocks[ledger->free_count++] = volume->blocks_of[number][--file->block_count];
    while (file->block_count < count) {
        expect(count <= FILE_BLOCKS_MAX && ledger->block_end < BLOCKS_MAX, "%s grows without end",
               file->name.text);
        size_t block =
            ledger->free_count ? volume->free_blocks[--ledger->free_count] : ledger->block_end++;
        memset(volume->seen[block], 0, DISK_BLOCK);
        memset(volume->durable[block], 0, DISK_BLOCK);
        volume->dirty[block] = false;
        volume->blocks_of[number][file->block_count++] = (uint16_t)block;
    }
}

/* Makes the file as long as there is room for, up to `size`. */
static int extend(int number, uint64_t size) {
    struct file *file = &volume->files[number];
    int64_t spare = size > file->size ? free_bytes() / DISK_BLOCK : 0;
    uint64_t most = (blocks_for(file->size) + (uint64_t)(spare > 0 ? spare : 0)) * DISK_BLOCK;
    if (size > file->size)
        file->size = size < most ? size : most;
    if (blocks_for(file->size) > file->block_count)
        set_block_count(number, blocks_for(file->size));
    return file->size < size ? -ENOSPC : 0;
}

/* Names */

static int find(const char *name) {
    for (size_t i = 0; i < volume->ledger.file_end; i++) {
        if (strcmp(volume->files[i].name.text, name) == 0)
            return (int)i;
    }
    return -ENOENT;
}

static void keep_renaming(const struct renaming *renaming) {
    for (size_t i = 0; i < volume->ledger.file_end && renaming->name.text[0]; i++) {
        if (strcmp(volume->files[i].durable_name.text, renaming->name.text) == 0)
            volume->files[i].durable_name = (struct name){0};
    }
    volume->files[renaming->file].durable_name = renaming->name;
}

static int sync_folder(void) {
    volume->ledger.renaming_count = 0;
    for (int i = 0; i < (int)volume->ledger.file_end; i++) {
        struct file *file = &volume->files[i];
        file->durable_name = file->name;
        if (!file->name.text[0] && !file->opened) {
            set_block_count(i, 0);
            *file = (struct file){0};
        }
    }
    return 0;
}

static int set_name(int file, const char *text) {
    if (file < 0)
        return file;
    if (volume->ledger.renaming_count == RENAMINGS_MAX)
        sync_folder();
    struct renaming *renaming = &volume->renamings[volume->ledger.renaming_count++];
    int replaced = text[0] ? find(text) : -ENOENT;
    if (replaced >= 0)
        volume->files[replaced].name = (struct name){0};
    renaming->file = file;
    (void)snprintf(renaming->name.text, sizeof renaming->name.text, "%s", text);
    volume->files[file].name = renaming->name;
    return 0;
}

static int rename_file(const char *from, const char *to) {
    return set_name(find(from), to);
}

static int remove_file(const char *name) {
    return set_name(find(name), "");
}

static int list_files(void (*visit)(const char *name, void *context), void *context) {
    for (size_t i = 0; i < volume->ledger.file_end; i++) {
        if (volume->files[i].name.text[0])
            visit(volume->files[i].name.text, context);
    }
    return 0;
}

const char *volume_name_of(int file) {
    return volume->files[file].name.text;
}

static int64_t size_of(const char *name) {
    int file = find(name);
    return file < 0 ? file : (int64_t)volume->files[file].size;
}

static void describe(const char *name, UNUSED void *context) {
    log_info("  %s: %ld bytes", name, (long)size_of(name));
}

void volume_describe(void) {
    list_files(describe, NULL);
}

/* Files */

static int create_file(const char *name) {
    size_t number = 0;
    while (number < volume->ledger.file_end && volume->files[number].exists)
        number++;
    expect(number < FILES_MAX, "files pile up");
    volume->ledger.file_end += number == volume->ledger.file_end;
    volume->files[number] = (struct file){.exists = true, .opened = 1};
    set_name((int)number, name);
    return (int)number;
}

static void cut_to(int number, uint64_t size) {
    volume->files[number].size = size;
    for (size_t i = size / DISK_BLOCK; i < volume->files[number].block_count; i++) {
        size_t block = volume->blocks_of[number][i];
        size_t kept = i == size / DISK_BLOCK ? size % DISK_BLOCK : 0;
        memset(volume->seen[block] + kept, 0, DISK_BLOCK - kept);
        volume->dirty[block] = true;
    }
}

static int open_file(const char *name, enum disk_mode mode) {
    int number = find(name);
    if (number >= 0)
        volume->files[number].opened++;
    if (mode == DISK_READ)
        return number;
    number = number < 0 ? create_file(name) : number;
    volume->files[number].in_blocks = mode == DISK_BLOCKS;
    if (mode == DISK_REPLACE)
        cut_to(number, 0);
    return number;
}

static void close_file(int file) {
    expect(volume->files[file].opened-- > 0, "%s is closed twice", volume_name_of(file));
}

/* Copies from `written` or to `read`, as far as the file goes. */
static size_t transfer(int number, const uint8_t *written, uint8_t *read, size_t size,
                       uint64_t offset) {
    const struct file *file = &volume->files[number];
    expect(file->opened > 0, "%s is used after it was closed", file->name.text);
    size = offset >= file->size ? 0 : offset + size > file->size ? file->size - offset : size;
    for (size_t done = 0, part; done < size; done += part) {
        size_t block = volume->blocks_of[number][(offset + done) / DISK_BLOCK];
        size_t within = (offset + done) % DISK_BLOCK;
        part = size - done < DISK_BLOCK - within ? size - done : DISK_BLOCK - within;
        if (read) {
            memcpy(read + done, volume->seen[block] + within, part);
        } else {
            memcpy(volume->seen[block] + within, written + done, part);
            volume->dirty[block] = true;
        }
    }
    return size;
}

static int64_t read_file(int file, void *data, size_t size, uint64_t offset) {
    return (int64_t)transfer(file, NULL, data, size, offset);
}

static int write_file(int file, const void *data, size_t size, uint64_t offset) {
    if (size == 0)
        return 0;
    expect(!volume->files[file].in_blocks || ((uintptr_t)data | size | offset) % DISK_BLOCK == 0,
           "a write to %s is not aligned", volume_name_of(file));
    int result = extend(file, offset + size);
    transfer(file, data, NULL, size, offset);
    return result;
}

static int sync_file(int number) {
    struct file *file = &volume->files[number];
    file->durable_size = file->size;
    set_block_count(number, blocks_for(file->size));
    for (size_t i = 0; i < file->block_count; i++) {
        size_t block = volume->blocks_of[number][i];
        if (volume->dirty[block])
            memcpy(volume->durable[block], volume->seen[block], DISK_BLOCK);
        volume->dirty[block] = false;
    }
    return 0;
}

const struct disk volume_disk = {
    .open = open_file,
    .close = close_file,
    .read = read_file,
    .write = write_file,
    .allocate = extend,
    .sync = sync_file,
    .sync_folder = sync_folder,
    .rename = rename_file,
    .remove = remove_file,
    .size = size_of,
    .list = list_files,
    .free_bytes = free_bytes,
};

/* Crashes */

void volume_close_files(void) {
    for (size_t i = 0; i < volume->ledger.file_end; i++)
        volume->files[i].opened = 0;
}

/* In sixteenths. */
static size_t any_risk(void) {
    return (size_t[]){0, 1, 8, 16}[any_below(4)];
}

static void lose_writes(int number) {
    struct file *file = &volume->files[number];
    size_t risk = any_risk();
    size_t piece = one_in(2) ? SECTOR : DISK_BLOCK;
    for (size_t i = 0; i < file->block_count; i++) {
        size_t block = volume->blocks_of[number][i];
        for (size_t at = 0; volume->dirty[block] && at < DISK_BLOCK; at += piece) {
            if (any_below(16) < risk)
                memcpy(volume->seen[block] + at, volume->durable[block] + at, piece);
        }
    }
    uint64_t size = one_in(3) ? file->durable_size : file->size;
    if (size > file->durable_size && one_in(3))
        size -= any_below(size - file->durable_size) / SECTOR * SECTOR;
    cut_to(number, size);
    sync_file(number);
}

void volume_cut_power(void) {
    size_t risk = any_risk();
    for (size_t i = 0; i < volume->ledger.renaming_count; i++) {
        if (any_below(16) >= risk)
            keep_renaming(&volume->renamings[i]);
    }
    for (int i = 0; i < (int)volume->ledger.file_end; i++) {
        volume->files[i].name = volume->files[i].durable_name;
        lose_writes(i);
    }
    sync_folder();
}

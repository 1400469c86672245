#include "config/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

static const struct hierarchy {
    const char *marker; /* what precedes the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit_file;
} hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max"},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
};

static void lower_to_file(const char *path, uint64_t *bytes) {
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char text[32];
    uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    (void)fclose(file);
    if (limit > 0 && limit < *bytes) /* no limit is written "max" */
        *bytes = limit;
}

/* The limit of each group above counts too; and a container may see only the topmost. */
static void lower_to_groups(const struct hierarchy *hierarchy, char *group, uint64_t *bytes) {
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        *end = '\0';
        (void)snprintf(path, sizeof path, "%s%s/%s", hierarchy->mount, group,
                       hierarchy->limit_file);
        lower_to_file(path, bytes);
    }
}

uint64_t machine_memory_bytes(void) {
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return bytes;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        char *after_id = line + strcspn(line, ":");
        for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
            size_t size = strlen(hierarchies[i].marker);
            if (strncmp(after_id, hierarchies[i].marker, size) == 0)
                lower_to_groups(&hierarchies[i], after_id + size, &bytes);
        }
    }
    (void)fclose(groups);
    return bytes;
}

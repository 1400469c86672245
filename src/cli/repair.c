/* It loads no script: exchanges keep the names of their types, and that is all it needs of them. */
#include "cli/repair.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "broker/repair.h"
#include "config/data_dir.h"
#include "exchange/builtin.h"

static bool repair_folder(const struct settings *settings, struct error *error) {
    if (access(settings->data_dir, F_OK) != 0)
        return error_set(error, 0, "there is no data folder %s", settings->data_dir);
    int folder = data_dir_lock(settings->data_dir, error);
    if (folder < 0)
        return false;
    struct vector types = {0};
    builtin_types_append(&types);
    exchange_types_replace(&types, error);
    vector_free(&types);
    broker_init(&settings->limits);
    bool repaired = storage_repair(disk_in_folder(folder), settings->data_dir, error);
    broker_deinit();
    close(folder);
    return repaired;
}

int repair(const struct flags *flags) {
    static struct settings settings;
    struct problems problems = {.log_each = true};
    struct error error;
    settings_read(&settings, flags, &problems);
    bool repaired = problems.count == 0 && repair_folder(&settings, &error);
    if (!repaired && problems.count == 0)
        log_error("%s", error.text);
    settings_free(&settings);
    return repaired ? EXIT_SUCCESS : EXIT_FAILURE;
}

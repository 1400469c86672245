/* A reload prepares everything beside what is in use. exchange_types_replace is the last step that
 * can fail, and it undoes itself; what follows it is plain assignment. */
#include "config/reload.h"

#include "base/log.h"
#include "broker/exchange_type.h"
#include "config/config.h"

static const struct flags *command_line;
static struct config *in_use;
static struct settings first_settings;

static bool replace_config(struct error *error) {
    struct problems problems = {0};
    struct config *config = config_load(command_line, &problems);
    if (!config)
        return problems_summarize(&problems, error);
    if (!exchange_types_replace(&config->types, error)) {
        config_free(config);
        return false;
    }
    config_free(in_use);
    in_use = config;
    return true;
}

bool reload_init(const struct flags *flags, struct error *error) {
    command_line = flags;
    if (!replace_config(error))
        return false;
    first_settings = in_use->settings;
    first_settings.scripts = (struct vector){0};
    return true;
}

void reload_deinit(void) {
    exchange_types_clear();
    config_free(in_use);
    in_use = NULL;
}

const struct settings *reload_first_settings(void) {
    return &first_settings;
}

static void log_success(const struct vector *restart_keys) {
    struct buffer note = {0};
    for (size_t i = 0; i < restart_keys->count; i++) {
        buffer_put(&note, bytes_of(i == 0 ? "; a restart is needed to change " : ", "));
        buffer_put(&note, bytes_of(restart_keys->items[i]));
    }
    log_write(note.size ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "reloaded %s%.*s",
              command_line->config ? command_line->config : "the defaults; there is no --config",
              BYTES_ARGS(buffer_bytes(&note)));
    buffer_free(&note);
}

bool reload(struct vector *restart_keys, struct error *error) {
    if (!replace_config(error)) {
        log_error("reload failed: %s", error->text);
        return false;
    }
    broker.limits = in_use->settings.limits;
    broker_update_alarms();
    settings_list_restart_keys(&first_settings, &in_use->settings, restart_keys);
    log_success(restart_keys);
    return true;
}

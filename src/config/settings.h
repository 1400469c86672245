/* What the defaults, the YAML file and the command line add up to. Reading has no other effect. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/vector.h"
#include "broker/broker.h"
#include "config/definitions.h"
#include "config/problems.h"
#include "server/address.h"
#include "server/tls.h"

/* What the command line says. NULL and an empty list say nothing. */
struct flags {
    const char *config;
    const char *data_dir;
    struct addresses amqp;
    struct addresses http;
    bool watch;
};

/* An item of `scripts` or `plugins`. */
struct extension_entry {
    char path[PATH_MAX];   /* that of a shipped policy is as script/shipped.h has it */
    struct buffer options; /* a field table */
    size_t line;           /* in the configuration file */
};

enum { KEY_PASSWORD_MAX = 1024 };

struct tls_settings {
    char certificate[PATH_MAX];
    char key[PATH_MAX];
    char key_password[KEY_PASSWORD_MAX];
    char ca[PATH_MAX];
    struct tls_rules rules;
};

/* What the file says where a flag wins over it. Empty for a flag that is not given. */
struct overridden {
    char data_dir[PATH_MAX];
    struct addresses amqp;
    struct addresses http;
};

/* Paths are as this process opens them. */
struct settings {
    const char *file; /* that of the flags */
    char data_dir[PATH_MAX];
    struct addresses amqp;
    struct addresses amqps;
    struct addresses http;
    struct addresses https;
    struct tls_settings tls;
    struct log_settings log;
    struct vector scripts; /* of struct extension_entry, like the next */
    struct vector plugins;
    struct definitions_setting definitions;
    struct limits limits;
    uint64_t script_memory_bytes;
    uint64_t script_time_ms;
    struct overridden overridden;
};

/* What has a problem is left at its default, or out. The caller frees the settings in any case. */
void settings_read(struct settings *settings, const struct flags *flags, struct problems *problems);
void settings_free(struct settings *settings);

/* Reads the files under `tls`. Returns a context to release, or NULL without a certificate. */
struct tls_context *settings_load_tls(const struct settings *settings, struct problems *problems);

/* Whether each name under `listen` can be looked up. May wait for DNS. */
void settings_check_addresses(const struct settings *settings, struct problems *problems);
/* Writes one `key: value` line for each setting. */
void settings_print(const struct settings *settings, FILE *out);
/* Appends, as static strings, the keys that differ: those that only a restart can change, or else
 * the others. Extensions, definitions and passwords are not compared. */
void settings_list_changes(const struct settings *old, const struct settings *new,
                           bool need_restart, struct vector *paths);
/* Likewise the keys that differ between the two files, but to no effect, as flags win over them. */
void settings_list_overridden(const struct settings *old, const struct settings *new,
                              struct vector *paths);

/* The keys of the configuration file. One table says where each is stored and of which type it is;
 * a type knows how to read, print and compare its values. */
#include "config/settings.h"

#include <strings.h>

#include "config/data_dir.h"
#include "config/document.h"
#include "config/machine.h"
#include "config/options.h"
#include "config/policy_name.h"
#include "config/quantity.h"
#include "config/spelling.h"

#define SIZE_BYTES_MAX (UINT64_C(1) << 50)
#define DURATION_MS_MAX (UINT64_C(3650) * 86400000)
enum { DEFAULT_MEMORY_PERCENT = 40, EXTENSIONS_MAX = 1024, OTHER_SECTION_DISTANCE = 2 };

struct key {
    const char *path; /* with its section, if any, and a dot */
    const struct key_type *type;
    size_t offset;                 /* of the value, in the settings or in an extension_entry */
    const struct measure *measure; /* these two for a quantity, which is at least 1 */
    uint64_t maximum;
    const char *const *choices; /* the names of an enum's values, and NULL */
};

struct key_type {
    void (*read)(const struct document *document, const struct key *key, const struct node *node,
                 void *value);
    void (*print)(const struct key *key, const void *value, FILE *out); /* may be NULL */
    bool (*equal)(const void *a, const void *b);                        /* may be NULL */
    bool needs_restart;
};

static void read_section(const struct document *document, const struct key *key,
                         const struct node *node, void *value);

static void complain_of_type(const struct document *document, const struct key *key,
                             const struct node *node, const char *wanted) {
    const char *name = *key->path ? key->path : "the file";
    if (node->kind == NODE_NULL)
        document_complain(document, node->line, "%s has no value; it must be %s", name, wanted);
    else if (node_is_scalar(node))
        document_complain(document, node->line, "%s must be %s, not '%.100s'", name, wanted,
                          node_text(node));
    else
        document_complain(document, node->line, "%s must be %s, not a %s", name, wanted,
                          node->kind == NODE_LIST ? "list" : "mapping");
}

/* The text of a scalar that has some, and no NUL in it; or else NULL, after a complaint. */
static const char *require_text(const struct document *document, const struct key *key,
                                const struct node *node, const char *wanted) {
    if (node_is_scalar(node) && node->kind != NODE_NULL && node->text.size > 0 &&
        strlen(node_text(node)) == node->text.size)
        return node_text(node);
    complain_of_type(document, key, node, wanted);
    return NULL;
}

static void read_path(const struct document *document, const struct key *key,
                      const struct node *node, void *value) {
    const char *text = require_text(document, key, node, "a path");
    if (!text)
        return;
    const char *slash = strrchr(document->path, '/');
    int folder_size = slash && text[0] != '/' ? (int)(slash + 1 - document->path) : 0;
    if (text[0] == '~' && text[1] == '/')
        document_complain(document, node->line, "%s: ~ is not expanded; write it out", key->path);
    else if ((size_t)folder_size + node->text.size >= PATH_MAX)
        document_complain(document, node->line, "%s: the path is too long", key->path);
    else
        (void)snprintf(value, PATH_MAX, "%.*s%s", folder_size, document->path, text);
}

static void print_path(const struct key *key, const void *value, FILE *out) {
    if (*(const char *)value)
        (void)fprintf(out, "%s: %s\n", key->path, (const char *)value);
}

static bool paths_equal(const void *a, const void *b) {
    return strcmp(a, b) == 0;
}

/* No complaint quotes it. */
static void read_password(const struct document *document, const struct key *key,
                          const struct node *node, void *value) {
    if (node_is_scalar(node) && node->text.size < KEY_PASSWORD_MAX)
        memcpy(value, node->text.data, node->text.size + 1);
    else
        document_complain(document, node->line, "%s must be a text of less than %d bytes",
                          key->path, KEY_PASSWORD_MAX);
}

static void read_addresses(const struct document *document, const struct key *key,
                           const struct node *node, void *value) {
    bool is_list = node->kind == NODE_LIST;
    size_t count = is_list ? node->children.count : 1;
    if (node_is_scalar(node) && strcasecmp(node_text(node), "off") == 0) {
        ((struct addresses *)value)->switched_off = true;
        return;
    }
    if (count == 0)
        document_complain(document, node->line, "%s needs at least one address, or `off`",
                          key->path);
    for (size_t i = 0; i < count; i++) {
        const struct node *item = is_list ? node->children.items[i] : node;
        const char *text = require_text(document, key, item, "HOST:PORT");
        struct error error;
        if (text && !addresses_add(value, text, &error))
            document_complain(document, item->line, "%s: %s", key->path, error.text);
    }
}

static void print_addresses(const struct key *key, const void *value, FILE *out) {
    const struct addresses *addresses = value;
    if (addresses->switched_off)
        (void)fprintf(out, "%s: off\n", key->path);
    for (size_t i = 0; i < addresses->count; i++) {
        const struct address *address = &addresses->items[i];
        (void)fprintf(out, strchr(address->host, ':') ? "%s: [%s]:%u\n" : "%s: %s:%u\n", key->path,
                      address->host, address->port);
    }
}

static bool address_lists_equal(const void *a, const void *b) {
    return addresses_equal(a, b);
}

static void read_quantity(const struct document *document, const struct key *key,
                          const struct node *node, void *value) {
    const char *text = require_text(document, key, node, key->measure->description);
    uint64_t amount;
    char maximum[QUANTITY_TEXT_MAX];
    if (!text)
        return;
    if (!quantity_parse(key->measure, text, &amount))
        complain_of_type(document, key, node, key->measure->description);
    else if (amount == 0 || amount > key->maximum)
        document_complain(document, node->line, "%s must be from 1%s to %s, not '%.100s'",
                          key->path, key->measure->units[0].name,
                          quantity_format(key->measure, key->maximum, maximum), text);
    else
        *(uint64_t *)value = amount;
}

static void print_quantity(const struct key *key, const void *value, FILE *out) {
    char text[QUANTITY_TEXT_MAX];
    (void)fprintf(out, "%s: %s\n", key->path,
                  quantity_format(key->measure, *(const uint64_t *)value, text));
}

static void read_choice(const struct document *document, const struct key *key,
                        const struct node *node, void *value) {
    struct buffer wanted = {0};
    for (unsigned i = 0; key->choices[i]; i++) {
        if (node_is_scalar(node) && strcasecmp(node_text(node), key->choices[i]) == 0) {
            *(unsigned *)value = i;
            buffer_free(&wanted);
            return;
        }
        buffer_put(&wanted, bytes_of(i == 0 ? "" : key->choices[i + 1] ? ", " : " or "));
        buffer_put(&wanted, bytes_of(key->choices[i]));
    }
    buffer_put_number(&wanted, '\0', 1);
    complain_of_type(document, key, node, (const char *)wanted.data);
    buffer_free(&wanted);
}

static void print_choice(const struct key *key, const void *value, FILE *out) {
    (void)fprintf(out, "%s: %s\n", key->path, key->choices[*(const unsigned *)value]);
}

static void read_options(const struct document *document, const struct key *key,
                         const struct node *node, void *value) {
    if (node->kind == NODE_MAPPING)
        options_encode(document, node, value);
    else if (node->kind != NODE_NULL)
        complain_of_type(document, key, node, "a mapping");
}

static void find_policy(const struct document *document, const struct node *node, const char *name,
                        char path[PATH_MAX]) {
    struct error error;
    if (!policy_path_of(name, path, &error))
        document_complain(document, node->line, "%s", error.text);
}

static void read_policy_name(const struct document *document, const struct key *key,
                             const struct node *node, void *value) {
    const char *name = require_text(document, key, node, "the name of a shipped policy");
    if (name)
        find_policy(document, node, name, value);
}

static void free_entry(struct extension_entry *entry) {
    buffer_free(&entry->options);
    memory_free(entry, sizeof *entry);
}

static bool has_key(const struct node *mapping, struct bytes name) {
    for (size_t i = 0; i < mapping->children.count; i += 2) {
        if (bytes_equal(((const struct node *)mapping->children.items[i])->text, name))
            return true;
    }
    return false;
}

static void read_extension(const struct document *document, const struct key *key,
                           const struct node *node, struct vector *entries) {
    struct extension_entry *entry = memory_alloc_zeroed(sizeof *entry);
    size_t problems_before = document->problems->count;
    bool is_script = key->offset == offsetof(struct settings, scripts);
    entry->line = node->line;
    if (node->kind != NODE_MAPPING)
        read_path(document, key, node, entry->path);
    else if (is_script && has_key(node, BYTES("file")) && has_key(node, BYTES("name")))
        document_complain(document, node->line, "a script has either 'file' or 'name', not both");
    else
        read_section(document, key, node, entry);
    if (is_script && node->kind != NODE_MAPPING && entry->path[0] &&
        policy_is_meant(node_text(node), entry->path))
        find_policy(document, node, node_text(node), entry->path);
    if (document->problems->count == problems_before && !entry->path[0])
        document_complain(document, node->line, "this %s needs the key 'file'%s",
                          is_script ? "script" : "plugin", is_script ? " or 'name'" : "");
    if (document->problems->count == problems_before)
        vector_push(entries, entry);
    else
        free_entry(entry);
}

static void read_extensions(const struct document *document, const struct key *key,
                            const struct node *node, void *value) {
    bool are_scripts = key->offset == offsetof(struct settings, scripts);
    if (node->kind != NODE_LIST && node->kind != NODE_NULL)
        complain_of_type(document, key, node,
                         are_scripts ? "a list such as [range.lua]" : "a list such as [geo.so]");
    else if (node->children.count > EXTENSIONS_MAX)
        document_complain(document, node->line, "more than %d %s", EXTENSIONS_MAX, key->path);
    else
        for (size_t i = 0; i < node->children.count; i++)
            read_extension(document, key, node->children.items[i], value);
}

static void print_extensions(const struct key *key, const void *value, FILE *out) {
    const struct vector *entries = value;
    for (size_t i = 0; i < entries->count; i++)
        print_path(key, ((const struct extension_entry *)entries->items[i])->path, out);
}

static void read_definitions(const struct document *document, const struct key *key,
                             const struct node *node, void *value) {
    struct definitions_setting *setting = value;
    if (node->kind == NODE_MAPPING)
        definitions_setting_inline(setting, document, node);
    else if (node->kind == NODE_LIST && node->children.count > 0)
        complain_of_type(document, key, node, "a path or a mapping");
    else if (node_is_scalar(node) && node->kind != NODE_NULL)
        read_path(document, key, node, setting->path);
}

static void print_definitions(const struct key *key, const void *value, FILE *out) {
    const struct definitions_setting *setting = value;
    print_path(key, setting->inline_text.size > 0 ? "(inline)" : setting->path, out);
}

static bool quantities_equal(const void *a, const void *b) {
    return *(const uint64_t *)a == *(const uint64_t *)b;
}

static bool choices_equal(const void *a, const void *b) {
    return *(const unsigned *)a == *(const unsigned *)b;
}

static const struct key_type section_type = {.read = read_section};
static const struct key_type path_type = {.read = read_path};
static const struct key_type file_type = {read_path, print_path, paths_equal, false};
static const struct key_type password_type = {.read = read_password};
static const struct key_type choice_type = {read_choice, print_choice, choices_equal, false};
static const struct key_type folder_type = {read_path, print_path, paths_equal, true};
static const struct key_type listen_type = {read_addresses, print_addresses, address_lists_equal,
                                            true};
static const struct key_type quantity_type = {read_quantity, print_quantity, quantities_equal,
                                              false};
static const struct key_type extensions_type = {.read = read_extensions, .print = print_extensions};
static const struct key_type policy_name_type = {.read = read_policy_name};
static const struct key_type options_type = {.read = read_options};
static const struct key_type definitions_type = {.read = read_definitions,
                                                 .print = print_definitions};

#define IN_SETTINGS(member) .offset = offsetof(struct settings, member)
#define IN_ENTRY(member) .offset = offsetof(struct extension_entry, member)
#define SIZE(member, maximum) &quantity_type, IN_SETTINGS(member), &measure_bytes, (maximum)
#define DURATION(member) &quantity_type, IN_SETTINGS(member), &measure_ms, DURATION_MS_MAX
#define CHOICE(member, names) &choice_type, IN_SETTINGS(member), .choices = (names)

static const char *const versions[] = {"1.2", "1.3", NULL};
static const char *const demands[] = {"none", "optional", "required", NULL};
static const char *const busy_polls[] = {"off", "auto", NULL};
static const char *const login_names[] = {
    "common_name", "distinguished_name", "san_dns", "san_email", "san_uri", "san_ip", NULL,
};

static const struct key whole_file = {"", .type = &section_type};
static const struct key keys[] = {
    {"data_dir", &folder_type, IN_SETTINGS(data_dir)},
    {"listen", .type = &section_type},
    {"listen.amqp", &listen_type, IN_SETTINGS(amqp)},
    {"listen.amqps", &listen_type, IN_SETTINGS(amqps)},
    {"listen.http", &listen_type, IN_SETTINGS(http)},
    {"listen.https", &listen_type, IN_SETTINGS(https)},
    {"tls", .type = &section_type},
    {"tls.certificate", &file_type, IN_SETTINGS(tls.certificate)},
    {"tls.key", &file_type, IN_SETTINGS(tls.key)},
    {"tls.key_password", &password_type, IN_SETTINGS(tls.key_password)},
    {"tls.ca", &file_type, IN_SETTINGS(tls.ca)},
    {"tls.min_version", CHOICE(tls.rules.min_version, versions)},
    {"tls.client_certificates", CHOICE(tls.rules.client_certificates[TLS_FOR_AMQP], demands)},
    {"tls.https_client_certificates", CHOICE(tls.rules.client_certificates[TLS_FOR_HTTP], demands)},
    {"tls.login_name", CHOICE(tls.rules.login_name, login_names)},
    {"log", .type = &section_type},
    {"log.format", CHOICE(log.format, log_format_names)},
    {"log.level", CHOICE(log.level, log_level_names)},
    {"scripts", &extensions_type, IN_SETTINGS(scripts)},
    {"scripts.file", &path_type, IN_ENTRY(path)},
    {"scripts.name", &policy_name_type, IN_ENTRY(path)},
    {"scripts.options", &options_type, IN_ENTRY(options)},
    {"plugins", &extensions_type, IN_SETTINGS(plugins)},
    {"plugins.file", &path_type, IN_ENTRY(path)},
    {"plugins.options", &options_type, IN_ENTRY(options)},
    {"definitions", &definitions_type, IN_SETTINGS(definitions)},
    {"limits", .type = &section_type},
    {"limits.memory", SIZE(limits.memory_bytes, SIZE_BYTES_MAX)},
    {"limits.disk_free", SIZE(limits.disk_free_bytes, SIZE_BYTES_MAX)},
    {"limits.message_size", SIZE(limits.message_bytes, MESSAGE_BYTES_MAX)},
    {"limits.consumer_timeout", DURATION(limits.consumer_timeout_ms)},
    {"limits.handshake_timeout", DURATION(limits.handshake_timeout_ms)},
    {"limits.busy_poll", CHOICE(limits.busy_poll, busy_polls)},
    {"limits.script_memory", SIZE(script_memory_bytes, SIZE_BYTES_MAX)},
    {"limits.script_time", DURATION(script_time_ms)},
};

static const char *last_part(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static struct bytes section_of(const struct key *key) {
    const char *dot = strrchr(key->path, '.');
    return (struct bytes){(const uint8_t *)key->path, dot ? (size_t)(dot - key->path) : 0};
}

static bool is_in(const struct key *key, const struct key *section) {
    return bytes_equal(section_of(key), bytes_of(section->path));
}

/* Other sections count too, for a key that is indented wrongly or written with a dot. */
static const struct key *nearest_key(const struct key *section, const struct node *name) {
    const struct key *nearest = keys;
    size_t least = SIZE_MAX;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        size_t distance = spelling_distance(last_part(node_text(name)), last_part(key->path));
        if (!is_in(key, section))
            distance = 2 * distance + OTHER_SECTION_DISTANCE;
        if (distance < least) {
            least = distance;
            nearest = key;
        }
    }
    return nearest;
}

static void complain_of_key(const struct document *document, const struct key *section,
                            const struct node *name, const struct key *nearest) {
    char place[64] = "";
    if (!is_in(nearest, section) && section_of(nearest).size == 0)
        (void)snprintf(place, sizeof place, ", not indented");
    else if (!is_in(nearest, section))
        (void)snprintf(place, sizeof place, ", indented under '%.*s'",
                       BYTES_ARGS(section_of(nearest)));
    document_complain(document, name->line, "unknown key '%.100s'; the nearest valid key is '%s'%s",
                      node_text(name), last_part(nearest->path), place);
}

static void read_section(const struct document *document, const struct key *key,
                         const struct node *node, void *value) {
    if (node->kind != NODE_MAPPING && node->kind != NODE_NULL) {
        complain_of_type(document, key, node, "a mapping of `key: value` lines");
        return;
    }
    for (size_t i = 0; i < node->children.count; i += 2) {
        const struct node *name = node->children.items[i];
        const struct key *section = key;
        const struct key *found = nearest_key(section, name);
        if (is_in(found, section) && bytes_equal(name->text, bytes_of(last_part(found->path))))
            found->type->read(document, found, node->children.items[i + 1],
                              (char *)value + found->offset);
        else
            complain_of_key(document, section, name, found);
    }
}

static void choose_addresses(struct addresses *addresses, const struct addresses *flag,
                             struct addresses *overridden, uint16_t default_port) {
    if (addresses->count == 0 && !addresses->switched_off)
        addresses->items[addresses->count++] = (struct address){"localhost", default_port};
    if (flag->count > 0) {
        *overridden = *addresses;
        *addresses = *flag;
    }
}

static void complete_tls(struct settings *settings, const char *file, struct problems *problems) {
    const struct tls_settings *tls = &settings->tls;
    enum tls_demand *demand = settings->tls.rules.client_certificates;
    if (demand[TLS_FOR_HTTP] == TLS_DEMAND_UNSET)
        demand[TLS_FOR_HTTP] = demand[TLS_FOR_AMQP];
    bool asks = demand[TLS_FOR_AMQP] != TLS_DEMAND_NONE || demand[TLS_FOR_HTTP] != TLS_DEMAND_NONE;
    const char *user = settings->amqps.count   ? "listen.amqps"
                       : settings->https.count ? "listen.https"
                       : *tls->key             ? "tls.key"
                       : *tls->ca              ? "tls.ca"
                                               : NULL;
    if (user && !*tls->certificate)
        problems_add(problems, "%s: %s needs tls.certificate", file, user);
    if (asks && !*tls->ca)
        problems_add(problems, "%s: client certificates need tls.ca, to be checked against", file);
}

void settings_read(struct settings *settings, const struct flags *flags,
                   struct problems *problems) {
    *settings = (struct settings){
        .file = flags->config,
        .data_dir = DEFAULT_DATA_DIR,
        .limits.memory_bytes = machine_memory_bytes() * DEFAULT_MEMORY_PERCENT / 100 / MIB * MIB,
        .limits.disk_free_bytes = 100 * MIB,
        .limits.message_bytes = 16 * MIB,
        .limits.consumer_timeout_ms = UINT64_C(30) * 60000,
        .limits.handshake_timeout_ms = 10000,
        .limits.busy_poll = BUSY_POLL_AUTO,
        .script_memory_bytes = 64 * MIB,
        .script_time_ms = 50,
        .tls.rules.client_certificates[TLS_FOR_HTTP] = TLS_DEMAND_UNSET,
    };
    if (flags->config) {
        struct document document;
        document_load(&document, flags->config, problems);
        if (document.root)
            read_section(&document, &whole_file, document.root, settings);
        document_free(&document);
    }
    if (flags->data_dir)
        memcpy(settings->overridden.data_dir, settings->data_dir, PATH_MAX);
    if (flags->data_dir &&
        snprintf(settings->data_dir, PATH_MAX, "%s", flags->data_dir) >= PATH_MAX)
        problems_add(problems, "--data-dir: the path is too long");
    choose_addresses(&settings->amqp, &flags->amqp, &settings->overridden.amqp, 5672);
    choose_addresses(&settings->http, &flags->http, &settings->overridden.http, 15672);
    complete_tls(settings, flags->config, problems);
}

struct tls_context *settings_load_tls(const struct settings *settings, struct problems *problems) {
    const struct tls_settings *tls = &settings->tls;
    struct error error;
    if (!*tls->certificate)
        return NULL;
    struct tls_context *context = tls_context_for_server(
        &(struct tls_files){tls->certificate, tls->key, tls->ca, tls->key_password}, &tls->rules,
        &error);
    if (!context)
        problems_add(problems, "tls: %s", error.text);
    return context;
}

static void free_entries(struct vector *entries) {
    for (size_t i = 0; i < entries->count; i++)
        free_entry(entries->items[i]);
    vector_free(entries);
}

void settings_free(struct settings *settings) {
    free_entries(&settings->scripts);
    free_entries(&settings->plugins);
    buffer_free(&settings->definitions.inline_text);
}

void settings_check_addresses(const struct settings *settings, struct problems *problems) {
    struct error error;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        const void *value = (const char *)settings + key->offset;
        if (key->type == &listen_type && !addresses_check(value, &error))
            problems_add(problems, "%s: %s", key->path, error.text);
    }
}

void settings_print(const struct settings *settings, FILE *out) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        if (key->type->print)
            key->type->print(key, (const char *)settings + key->offset, out);
}

void settings_list_changes(const struct settings *old, const struct settings *new,
                           bool need_restart, struct vector *paths) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        if (key->type->equal && key->type->needs_restart == need_restart &&
            !key->type->equal((const char *)old + key->offset, (const char *)new + key->offset))
            vector_push(paths, (void *)key->path);
}

void settings_list_overridden(const struct settings *old, const struct settings *new,
                              struct vector *paths) {
    if (!paths_equal(old->overridden.data_dir, new->overridden.data_dir))
        vector_push(paths, "data_dir");
    if (!addresses_equal(&old->overridden.amqp, &new->overridden.amqp))
        vector_push(paths, "listen.amqp");
    if (!addresses_equal(&old->overridden.http, &new->overridden.http))
        vector_push(paths, "listen.http");
}

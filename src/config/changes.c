#include "config/changes.h"

#include "api/json.h"

/* The log cuts a long line, which must not lose what needs a restart. */
enum { LOGGED_SUMMARY_BYTES_MAX = 1400 };

static bool lists_path(const struct roster *roster, const char *path) {
    for (size_t i = 0; i < roster->members.count; i++) {
        if (strcmp(member_path(roster->members.items[i]), path) == 0)
            return true;
    }
    return false;
}

static void file_under(json_t *groups, const char *group, const struct member *member) {
    if (member->origin != ORIGIN_SHIPPED)
        json_array_append_new(json_object_get(groups, group),
                              json_text(bytes_of(member_path(member))));
}

static json_t *describe_extensions(const struct roster *old, const struct roster *new) {
    json_t *groups = json_pack("{s[] s[] s[] s[]}", "added", "changed", "removed", "unchanged");
    for (size_t i = 0; i < new->members.count; i++) {
        const struct member *member = new->members.items[i];
        const char *group = roster_has(old, member->extension)     ? "unchanged"
                            : lists_path(old, member_path(member)) ? "changed"
                                                                   : "added";
        file_under(groups, group, member);
    }
    for (size_t i = 0; i < old->members.count; i++) {
        if (!lists_path(new, member_path(old->members.items[i])))
            file_under(groups, "removed", old->members.items[i]);
    }
    return groups;
}

/* Frees the vector. */
static json_t *list_of(struct vector *keys) {
    json_t *list = json_array();
    for (size_t i = 0; i < keys->count; i++)
        json_array_append_new(list, json_string(keys->items[i]));
    vector_free(keys);
    return list;
}

static json_t *describe_keys(const struct settings *old, const struct settings *new,
                             bool need_restart) {
    struct vector keys = {0};
    settings_list_changes(old, new, need_restart, &keys);
    return list_of(&keys);
}

static const char *describe_digest(uint64_t old, uint64_t new) {
    return !new ? "none" : old == new ? "unchanged" : "changed";
}

static void put_clause(struct buffer *line, const char *text) {
    buffer_put(line, bytes_of(line->size ? "; " : ""));
    buffer_put(line, bytes_of(text));
}

static void put_list(struct buffer *line, const char *lead, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (i == 0)
            put_clause(line, lead);
        buffer_put(line, bytes_of(i == 0 ? " " : ", "));
        buffer_put(line, json_bytes(json_array_get(list, i)));
    }
}

static bool says_changed(const json_t *changes, const char *key) {
    return bytes_equal(json_bytes(json_object_get(changes, key)), BYTES("changed"));
}

static json_t *summarize(const json_t *changes, bool hooks_differ) {
    static const char *const verbs[] = {"added", "changed", "removed"};
    const json_t *groups = json_object_get(changes, "extensions");
    struct buffer line = {0};
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        put_list(&line, verbs[i], json_object_get(groups, verbs[i]));
    if (line.size == 0 && hooks_differ)
        put_clause(&line, "changed the order of hooks");
    put_list(&line, "changed", json_object_get(changes, "settings"));
    if (says_changed(changes, "certificates"))
        put_clause(&line, "new certificates");
    if (says_changed(changes, "definitions"))
        put_clause(&line, "new definitions");
    size_t kept_count = json_array_size(json_object_get(groups, "unchanged"));
    char kept[32];
    (void)snprintf(kept, sizeof kept, "%zu unchanged", kept_count);
    if (line.size == 0 || kept_count > 0)
        put_clause(&line, line.size ? kept : "nothing changed");
    put_list(&line, "the command line overrides the edit of",
             json_object_get(changes, "overridden"));
    json_t *summary = json_text(buffer_bytes(&line));
    buffer_free(&line);
    return summary;
}

json_t *changes_describe(const struct settings *first, const struct config *old,
                         const struct config *new, uint64_t old_digest, uint64_t new_digest) {
    json_t *changes = json_pack("{ss so so so ss ss}", "status", "ok", "needs_restart",
                                describe_keys(first, &new->settings, true), "extensions",
                                describe_extensions(&old->roster, &new->roster), "settings",
                                describe_keys(&old->settings, &new->settings, false),
                                "certificates", describe_digest(old->tls_digest, new->tls_digest),
                                "definitions", describe_digest(old_digest, new_digest));
    struct vector overridden = {0};
    settings_list_overridden(&old->settings, &new->settings, &overridden);
    json_object_set_new(changes, "overridden", list_of(&overridden));
    json_object_set_new(changes, "summary",
                        summarize(changes, !roster_hooks_equal(&old->roster, &new->roster)));
    return changes;
}

void changes_log(const json_t *changes, const char *file) {
    const json_t *keys = json_object_get(changes, "needs_restart");
    struct buffer line = {0};
    put_clause(&line, file ? file : "the defaults; there is no --config");
    char summary[LOGGED_SUMMARY_BYTES_MAX];
    (void)snprintf(summary, sizeof summary, "%s",
                   json_string_value(json_object_get(changes, "summary")));
    put_clause(&line, summary);
    put_list(&line, "a restart is needed to change", keys);
    log_write(json_array_size(keys) ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "reloaded %.*s",
              BYTES_ARGS(buffer_bytes(&line)));
    buffer_free(&line);
}

#include "cli/new.h"

#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "cli/text.h"
#include "script/shipped.h"

enum { NAME_BYTES_MAX = 64, PATH_BYTES_MAX = 128 };

/* In a template the first stands for the name in the broker, and the second for the file's. */
#define NAME_MARK "@NAME@"
#define FILE_MARK "@FILE@"

struct names {
    char name[PATH_BYTES_MAX];
    char stem[PATH_BYTES_MAX];
};

static struct bytes template_of(const char *kind, const char *ending) {
    char path[PATH_BYTES_MAX];
    (void)snprintf(path, sizeof path, SHIPPED_PREFIX "templates/%s%s", kind, ending);
    return strchr(kind, '.') ? (struct bytes){0} : shipped_text(path);
}

bool new_check(const char *kind, const char *name, struct error *error) {
    if (!template_of(kind, ".lua").data)
        return error_set(error, 0, "new makes an exchange, policy or command, not '%.100s'", kind);
    if (strcmp(kind, "command") == 0 && isdigit((unsigned char)name[0]))
        return error_set(error, 0, "the name of a command begins with a letter");
    bool is_word = isalnum((unsigned char)name[0]) && strlen(name) <= NAME_BYTES_MAX;
    for (const char *letter = name; *letter; letter++)
        is_word &= isalnum((unsigned char)*letter) || *letter == '-' || *letter == '_';
    return is_word ||
           error_set(error, 0, "a name has up to %d letters, digits, '-' and '_', as in 'audit'",
                     NAME_BYTES_MAX);
}

static void fill_in(FILE *file, struct bytes text, const struct names *names) {
    while (text.size > 0) {
        bool is_name = bytes_start_with(text, BYTES(NAME_MARK));
        if (is_name || bytes_start_with(text, BYTES(FILE_MARK))) {
            (void)fputs(is_name ? names->name : names->stem, file);
            text = bytes_skip(text, strlen(NAME_MARK));
        } else {
            (void)fputc(text.data[0], file);
            text = bytes_skip(text, 1);
        }
    }
}

static bool write_file(const char *path, struct bytes text, const struct names *names) {
    FILE *file = fopen(path, "wxe");
    if (file) {
        fill_in(file, text, names);
        bool is_whole = !ferror(file);
        if (fclose(file) == 0 && is_whole)
            return true;
    }
    complain("cannot write %s: %s", path,
             errno == EEXIST ? "it exists, and is left as it is" : strerror(errno));
    if (file)
        unlink(path);
    return false;
}

/* They lie at a fixed place from the program, whether that is installed or in build/. */
static const char *find_annotations(char found[PATH_MAX]) {
    static const char *const places[] = {"share/moonhare/lua", "lua"};
    char program[PATH_MAX];
    const char *top = realpath("/proc/self/exe", program) ? dirname(dirname(program)) : "";
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (snprintf(found, PATH_MAX, "%s/%s/moonhare.lua", top, places[i]) < PATH_MAX &&
            access(found, F_OK) == 0)
            return dirname(found);
    }
    return "PREFIX/share/moonhare/lua";
}

static void advise(const char *kind, const struct names *names) {
    const char *stem = names->stem;
    printf("Wrote %s.lua and %s_test.lua.\n\n", stem, stem);
    printf("Test it:    moonhare test %s_test.lua\n", stem);
    printf("List it:    scripts: [%s.lua]    (in moonhare.yaml)\n", stem);
    printf("Serve it:   moonhare serve --config moonhare.yaml --watch\n");
    if (strcmp(kind, "exchange") == 0)
        printf("Use it:     declare an exchange of the type %s\n", names->name);
    if (strcmp(kind, "command") == 0)
        printf("Use it:     moonharectl run %s --help\n", names->name);
    char folder[PATH_MAX];
    printf("\nFor completion in an editor with lua-language-server, save this as .luarc.json:\n"
           "  {\"runtime.version\": \"Lua 5.4\", \"workspace.library\": [\"%s\"]}\n",
           find_annotations(folder));
}

/* By AMQP's convention an exchange type that is not standard starts with "x-". */
int new_write(const char *kind, const char *name) {
    struct names names;
    bool is_type = strcmp(kind, "exchange") == 0;
    bool has_prefix = strncmp(name, "x-", 2) == 0;
    (void)snprintf(names.stem, sizeof names.stem, "%s", name);
    (void)snprintf(names.name, sizeof names.name, "%s%s", is_type && !has_prefix ? "x-" : "", name);
    char script[PATH_BYTES_MAX];
    char test[PATH_BYTES_MAX];
    (void)snprintf(script, sizeof script, "%s.lua", name);
    (void)snprintf(test, sizeof test, "%s_test.lua", name);
    if (!write_file(script, template_of(kind, ".lua"), &names))
        return EXIT_FAILURE;
    if (!write_file(test, template_of(kind, ".test.lua"), &names)) {
        unlink(script);
        return EXIT_FAILURE;
    }
    advise(kind, &names);
    return EXIT_SUCCESS;
}

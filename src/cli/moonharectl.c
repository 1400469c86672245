/* The operator's command line: each command is a call or two of the HTTP API. */
#include "cli/arguments.h"
#include "cli/moonharectl_client.h"
#include "config/data_dir.h"

static const char help[] =
    "Usage: moonharectl [--data-dir DIR | --url URL] COMMAND\n"
    "\n"
    "Commands:\n"
    "  status   show the version, the numbers of objects and the alarms\n"
    "  reload   read the configuration and its scripts again; exits with 1 if that fails\n"
    "\n"
    "Options:\n"
    "  --data-dir DIR   the broker's data folder (data); needs no password\n"
    "  --url URL        its HTTP API: http://USER:PASSWORD@HOST:15672 (as guest if no user)\n"
    "  --help, --version\n";

static const struct option options[] = {
    {"data-dir", required_argument, NULL, 'd'},
    {"url", required_argument, NULL, 'u'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static void print_line(FILE *out, const char *label, const json_t *string) {
    (void)fputs(label, out);
    client_print_text(out, string);
    (void)fputc('\n', out);
}

static int show_status(const struct target *target) {
    static const char *const kinds[] = {"connections", "channels", "exchanges", "queues",
                                        "consumers"};
    struct answer overview = client_call(target, "GET", "/api/overview", HTTP_OK);
    struct answer alarms =
        client_call(target, "GET", "/api/health/checks/alarms", HTTP_UNAVAILABLE);
    print_line(stdout, "node: ", json_object_get(overview.body, "node"));
    print_line(stdout, "version: ", json_object_get(overview.body, "product_version"));
    const json_t *totals = json_object_get(overview.body, "object_totals");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        printf("%s: %" JSON_INTEGER_FORMAT "\n", kinds[i],
               json_integer_value(json_object_get(totals, kinds[i])));
    if (alarms.status == HTTP_OK)
        puts("alarms: none");
    else
        print_line(stdout, "alarms: ", json_object_get(alarms.body, "reason"));
    json_decref(overview.body);
    json_decref(alarms.body);
    return EXIT_SUCCESS;
}

static int request_reload(const struct target *target) {
    struct answer answer = client_call(target, "POST", "/api/reload", HTTP_BAD_REQUEST);
    if (answer.status == HTTP_OK)
        puts("reloaded");
    else
        print_line(stderr, "moonharectl: reload failed: ", json_object_get(answer.body, "reason"));
    const json_t *keys = json_object_get(answer.body, "needs_restart");
    for (size_t i = 0; i < json_array_size(keys); i++)
        print_line(stdout, "a restart is needed to change ", json_array_get(keys, i));
    json_decref(answer.body);
    return answer.status == HTTP_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct {
    const char *name;
    int (*run)(const struct target *target);
} commands[] = {
    {"status", show_status},
    {"reload", request_reload},
};

int main(int count, char **arguments) {
    struct target target = {0};
    for (int option; (option = next_option(count, arguments, options, help)) != -1;)
        *(option == 'u' ? &target.url : &target.data_dir) = optarg;
    if (target.url && target.data_dir)
        exit_with_usage_error("give --data-dir or --url, not both");
    if (!target.data_dir)
        target.data_dir = DEFAULT_DATA_DIR;
    if (optind == count)
        exit_with_usage_error("a command is needed: status or reload");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(arguments[optind], commands[i].name) != 0)
            continue;
        if (optind + 1 < count)
            exit_with_usage_error("unexpected argument '%s'", arguments[optind + 1]);
        return commands[i].run(&target);
    }
    exit_with_usage_error("unknown command '%s'", arguments[optind]);
}

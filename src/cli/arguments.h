/* What the two programs share in reading a command line. */
#pragma once

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/version.h"

enum { EXIT_USAGE = 2 };

static inline _Noreturn PRINTF_LIKE(1, 2) void exit_with_usage_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fprintf(stderr, "%s: ", program_invocation_short_name);
    (void)vfprintf(stderr, format, arguments);
    (void)fprintf(stderr, "; see %s --help\n", program_invocation_short_name);
    va_end(arguments);
    exit(EXIT_USAGE);
}

/* The `val` of the next option, with `optarg` set; or -1, with the operands from `optind` on.
 * Answers --help ('h') and --version ('V') itself, and ends the process on them or on a mistake. */
static inline int next_option(int count, char **arguments, const struct option *options,
                              const char *help) {
    int index = 0;
    int option = getopt_long(count, arguments, ":h", options, &index);
    if (option == 'h' || option == 'V') {
        if (option == 'h')
            (void)fputs(help, stdout);
        else
            printf("%s " PRODUCT_VERSION "\n", program_invocation_short_name);
        exit(EXIT_SUCCESS);
    }
    if (option == '?' && optopt && strncmp(arguments[optind - 1], "--", 2) != 0)
        exit_with_usage_error("unknown option -%c", optopt);
    if (option == '?')
        exit_with_usage_error("unknown option %s", arguments[optind - 1]);
    if (option == ':')
        exit_with_usage_error("%s needs a value", arguments[optind - 1]);
    if (option != -1 && optarg && (!optarg[0] || strncmp(optarg, "--", 2) == 0))
        exit_with_usage_error("--%s needs a value", options[index].name);
    return option;
}

#include "config/problems.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"

void problems_add(struct problems *problems, const char *format, ...) {
    struct error problem = {0};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem.text, sizeof problem.text, format, arguments);
    va_end(arguments);
    if (problems->count++ == 0)
        problems->first = problem;
    if (problems->log_each)
        log_error("%s", problem.text);
}

bool problems_summarize(const struct problems *problems, struct error *error) {
    if (problems->count == 1)
        return error_set(error, 0, "%s", problems->first.text);
    return error_set(error, 0, "%s (and %zu more, which `moonhare check` lists)",
                     problems->first.text, problems->count - 1);
}

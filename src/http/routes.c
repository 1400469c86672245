#include "http/routes.h"

#include <stdio.h>

#include "http/api.h"

static const struct http_route {
    const char *method;
    const char *path;
    struct response (*answer)(const struct request *request);
} routes[] = {
    {"GET", "/api/overview", api_get_overview},
    {"GET", "/api/health/checks/alarms", api_check_alarms},
    {"POST", "/api/reload", api_reload},
};

/* Some clients add a slash at the end. */
static bool has_path(const struct http_route *route, const char *path) {
    size_t size = strlen(route->path);
    return strncmp(path, route->path, size) == 0 && (!path[size] || !strcmp(path + size, "/"));
}

enum MHD_Result routes_answer(const struct request *request) {
    /* libmicrohttpd leaves out the body of the answer to HEAD. */
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    char allowed[64] = "";
    for (const struct http_route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!has_path(route, request->path))
            continue;
        if (strcmp(route->method, method) == 0)
            return response_send(request, route->answer(request));
        size_t used = strlen(allowed);
        (void)snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "",
                       strcmp(route->method, "GET") == 0 ? "GET, HEAD" : route->method);
    }
    if (!allowed[0])
        return response_send(request,
                             response_error(MHD_HTTP_NOT_FOUND, "Object Not Found", "Not Found"));
    struct response refusal =
        response_error(MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed", "Method Not Allowed");
    refusal.header = MHD_HTTP_HEADER_ALLOW;
    refusal.header_value = allowed;
    return response_send(request, refusal);
}

/* The handlers of the routes. Where RabbitMQ has the same route, fields are named as there. */
#pragma once

#include "http/request.h"

/* api_node.c: the broker as a whole. */
struct response api_get_overview(const struct request *request);
struct response api_check_alarms(const struct request *request);
struct response api_reload(const struct request *request);

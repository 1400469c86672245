/* Which handler answers which path and method. */
#pragma once

#include "http/request.h"

/* Answers a request that has been admitted. */
enum MHD_Result routes_answer(const struct request *request);

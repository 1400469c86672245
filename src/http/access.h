/* Who may use the HTTP API. */
#pragma once

#include "http/request.h"

/* Judges a request by its headers, and sets its user; or else fills in the refusal. */
bool access_admit(struct request *request, struct response *refusal);

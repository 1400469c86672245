/* The exchange types of AMQP itself. */
#pragma once

#include "broker/exchange_type.h"

extern const struct exchange_type direct_exchange_type;
extern const struct exchange_type fanout_exchange_type;
extern const struct exchange_type topic_exchange_type;
extern const struct exchange_type headers_exchange_type;

/* Appends all four to a vector for exchange_types_replace. */
void builtin_types_append(struct vector *types);

/* The methods that declare, bind and delete: thin callers of broker/. */
#pragma once

#include "server/channel.h"

bool handle_exchange_declare(struct call *call);
bool handle_exchange_delete(struct call *call);
/* exchange.bind and exchange.unbind */
bool handle_exchange_binding(struct call *call);
bool handle_queue_declare(struct call *call);
bool handle_queue_bind(struct call *call);
bool handle_queue_unbind(struct call *call);
bool handle_queue_purge(struct call *call);
bool handle_queue_delete(struct call *call);

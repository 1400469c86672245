/* What the producer does: each function is one random step, which it tells the model of. */
#pragma once

#include <stddef.h>

/* Sets up the channels, and declares most of what does not exist. */
void producing_start(void);

void publish_some(void);
/* One small message to each queue in turn. */
void publish_everywhere(void);
/* Publishes to all queues until the broker takes no more, or has taken a lot. */
void publish_flood(void);
/* Publishes, and may get and acknowledge too. */
void transact(void);
void declare(size_t destination);
void declare_one(void);
void delete_one(void);
void rebind_one(void);
void purge_one(void);

/* Publishing, in the steps that a caller may have to take apart: admit the message, fill in its
 * body, find the exchange, route (see route.h), and enqueue. */
#pragma once

#include "base/vector.h"
#include "broker/exchange.h"
#include "broker/message.h"

/* The pseudo-queue of direct reply-to. */
#define REPLY_TO_NAME "amq.rabbitmq.reply-to"

/* A message as a client hands it in. */
struct submission {
    struct bytes route;       /* exchange and routing key, as two short strings */
    struct bytes properties;  /* not yet validated; writable, as table_validate needs */
    struct bytes reply_queue; /* what REPLY_TO_NAME stands for in `reply_to`, if anything */
    uint64_t body_size;
};

/* Checks everything about the submission, and returns a message with room for the first
 * `body_room` bytes of its body. */
struct message *publish_admit(const struct client *client, const struct submission *submission,
                              size_t body_room, struct error *error);

/* The exchange, if the client may publish to it. The answer holds for this broker.generation. */
struct exchange *publish_find_exchange(const struct client *client, struct bytes name,
                                       struct error *error);

/* Puts the message into each of the queues that routing found. False if any was full and refused
 * it; the others keep it all the same. The caller keeps its own reference. */
bool publish_enqueue(const struct vector *queues, struct message *message);

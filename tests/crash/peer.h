/* The clients' ends of two connections to the server in this process. They never block. */
#pragma once

#include "amqp/method.h"
#include "amqp/properties.h"

enum { REQUESTS_MAX = 4096 };

/* A message as it came off the wire. The views last until the handler returns. */
struct arrival {
    uint16_t channel;
    uint64_t tag;
    bool redelivered;
    size_t subject; /* of the basic.get, or the number in the consumer's tag */
    bool no_ack;
    struct properties properties;
    struct bytes body;
};

struct request {
    void (*answered)(const struct request *request, const struct method *answer); /* or NULL */
    size_t subject;
    uint64_t detail;
    bool no_ack;
};

struct peer {
    int socket;
    struct buffer unsent;
    struct buffer unread;
    struct request requests[REQUESTS_MAX];
    uint64_t asked;
    uint64_t answered;
    uint64_t unconfirmed;
    bool told_to_close;
    void (*on_arrival)(const struct arrival *arrival);
    void (*on_confirm)(const struct method *verdict);
};

/* All that changes definitions or adds messages goes through the producer, and so has one order. */
extern struct peer producer;
extern struct peer consumer;

enum { PEER_CHANNELS = 2 };

/* Opens the connection, and its channels from 1 on. */
void peer_connect(struct peer *peer);
void peer_disconnect(struct peer *peer);

void peer_tell(struct peer *peer, uint16_t channel, struct method method);
/* For a method that has an answer. */
void peer_ask(struct peer *peer, uint16_t channel, struct method method, struct request request);
void peer_put_content(struct peer *peer, uint16_t channel, const struct properties *properties,
                      struct bytes body);
/* The consumer's tag that makes its arrivals have these two fields. It lasts until
 * the next call. */
struct bytes peer_tag(size_t subject, bool no_ack);

static inline bool peer_is_served(const struct peer *peer) {
    return peer->asked == peer->answered && peer->unconfirmed == 0 && peer->unsent.size == 0;
}

/* Both return whether any bytes moved. The first sends at most `most_bytes`. */
bool peer_send(struct peer *peer, size_t most_bytes);
bool peer_receive(struct peer *peer);

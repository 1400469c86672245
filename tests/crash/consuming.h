/* What the consumer does: each function is one random step, which it tells the model of. */
#pragma once

#include "peer.h"

void consuming_start(void);

void subscribe_one(void);
void cancel_one(void);
void get_some(void);
/* Acknowledges, rejects or requeues. What came on the second channel it seldom touches. */
void settle_some(void);

/* Takes and acknowledges from all queues for a moment. */
void consume_briskly(void);

/* Ends the consumer's part in a queue, but for the messages that it holds, so that the model can
 * tell what the producer's next request finds there. False if the queue is not fit for use. */
bool consumer_leave(size_t queue);
/* Takes and acknowledges all there is in the queues that are fit for use. */
void consume_everything(void);

/* Waits for the peer's answers. If they take long, the disk is mended; then they have to come. */
void insist_on_service(const struct peer *peer);

/* Publisher confirms.
 *
 * Messages are confirmed by one cumulative ack for each turn, or for each batch of the journal that
 * they wait for. A cumulative ack never passes a tag that is still waiting, so a message that needs
 * no disk behind one that does is confirmed by itself. */
#pragma once

#include "server/channel.h"

void confirms_init(struct channel *channel);
/* Sends what is owed, and forgets what still waits. */
void confirms_release(struct channel *channel);
bool handle_confirm_select(struct call *call);

/* Each gives the next tag its verdict. An ack waits until `batch` is durable. */
void confirms_ack(struct channel *channel, uint64_t batch);
void confirms_nack(struct channel *channel);

/* Sends the ack that is owed, if any. */
void confirms_send(struct channel *channel);
/* Makes what has become durable owed, in all channels. */
void confirms_review(void);

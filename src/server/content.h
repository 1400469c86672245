/* Sending a message's content: the header frame and the body frames that follow its method. */
#pragma once

#include "server/channel.h"

/* `properties` are the message's own, or a changed copy. */
void content_send(const struct channel *channel, struct message *message, struct bytes properties);

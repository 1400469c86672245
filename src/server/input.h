/* Reading a connection: from bytes to frames, and each frame to whoever handles it. */
#pragma once

#include "server/connection.h"

void input_on_readable(struct ev_loop *loop, ev_io *reader, int events);
/* Handles what was left over when the connection was paused. */
void input_resume(struct connection *connection);
/* Handles, up to a bound, what has arrived so far. It destroys no connection. */
void input_catch_up(struct connection *connection);
/* Whether the socket has bytes that the loop is about to read. */
bool input_is_waiting(const struct connection *connection);

/* Users, and the clients that act in their name. Every operation on a vhost takes its client. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/list.h"

struct user {
    struct bytes name;
};

struct client {
    const struct user *user;
    struct vhost *vhost;
    struct list exclusive_queues;
};

/* The user with this name and password, if it may log in from where the peer is; or else
 * ACCESS_REFUSED, with a text for the log only, as it tells which check failed. */
const struct user *user_authenticate(struct bytes name, struct bytes password, bool from_loopback,
                                     struct error *error);

void client_init(struct client *client);
/* Enters a vhost as `client->user`. */
bool client_open(struct client *client, struct bytes vhost_name, struct error *error);
/* Deletes the client's exclusive queues. */
void client_close(struct client *client);

#include "broker/client.h"

#include <gnutls/gnutls.h>

#include "amqp/reply.h"
#include "broker/queue.h"
#include "broker/vhost.h"

#define GUEST "guest"

static const struct user guest = {{(const uint8_t *)GUEST, sizeof GUEST - 1}};

const struct user *user_authenticate(struct bytes name, struct bytes password, bool from_loopback,
                                     struct error *error) {
    const char *fault = NULL;
    if (!bytes_equal(name, guest.name))
        fault = "does not exist";
    else if (!from_loopback)
        fault = "can only connect from loopback";
    else if (password.size != guest.name.size ||
             gnutls_memcmp(password.data, GUEST, password.size) != 0)
        fault = "gave a wrong password";
    if (!fault)
        return &guest;
    error_format(error, REPLY_ACCESS_REFUSED, "user '%.*s' %s", BYTES_ARGS(name), fault);
    return NULL;
}

void client_init(struct client *client) {
    *client = (struct client){0};
    list_init(&client->exclusive_queues);
}

bool client_open(struct client *client, struct bytes vhost_name, struct error *error) {
    client->vhost = vhost_find(vhost_name);
    if (!client->vhost)
        return error_set(error, REPLY_NOT_ALLOWED, "vhost %.*s not found", BYTES_ARGS(vhost_name));
    return true;
}

void client_close(struct client *client) {
    list_for_each (link, &client->exclusive_queues)
        queue_destroy(CONTAINER_OF(link, struct queue, owner_link));
}

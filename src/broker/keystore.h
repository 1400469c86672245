/* The key-value stores of extensions. They belong to the broker, so they outlive a reload.
 *
 * A write shows at once, but counts only when the operation that it is part of is committed (see
 * effects.h). Only then does it reach the journal, in the batch of whatever else that operation
 * did. A store is bounded in entries and in bytes, and the entry that was written longest ago goes
 * first. */
#pragma once

#include "amqp/table.h"
#include "broker/definition.h"
#include "broker/message.h"

struct exchange;

enum { KEYSTORE_ENTRIES_DEFAULT = 100000, KEYSTORE_KEY_MAX = UINT16_MAX };

/* A valid field, or else a message. A view, until the next write to any store. */
struct stored {
    struct field field;
    struct message *message;
};

/* One user's hold on a store. The user sets the limits, which apply whenever it writes; so opening
 * a store changes nothing, as a reload needs. */
struct keystore_handle {
    struct keystore *store;
    /* It becomes durable with this handle's next write, and stays so. An exchange's store is never
     * more durable than its exchange. */
    bool durable;
    uint64_t max_entries; /* 0 for what another handle has asked for, or else the default */
    uint64_t max_bytes;
};

/* Each sets `handle->store`. The first opens the store of this name, at most 255 bytes, which all
 * extensions share. Unless it is durable, it goes with its last handle. The second opens the one
 * that this type has in this exchange, which is emptied when the exchange goes. */
void keystore_open(struct keystore_handle *handle, struct bytes name);
void keystore_open_for(struct keystore_handle *handle, const struct exchange *exchange,
                       const char *type_name);
/* Does nothing for a handle that is not open. */
void keystore_close(struct keystore_handle *handle);

/* The answer to the current request then waits until the write that it has seen is durable. */
bool keystore_get(const struct keystore_handle *handle, struct bytes key, struct stored *value);
/* Includes entries that have expired but have not been dropped yet. */
size_t keystore_count(const struct keystore_handle *handle);
/* What counts against `max_bytes`. */
uint64_t keystore_bytes(const struct keystore_handle *handle);
/* Walks from the oldest entry. `key` starts with NULL data, and must be left as it was set. The
 * walk ends early if that entry has gone. */
bool keystore_next(const struct keystore_handle *handle, struct bytes *key, struct stored *value);

/* A `ttl_ms` of 0 is for ever. These fail, with the code 0, if the entry alone, or all that one
 * operation has written and replaced, would exceed `max_bytes`. */
bool keystore_set(const struct keystore_handle *handle, struct bytes key, struct stored value,
                  int64_t ttl_ms, struct error *error);
/* Adds to an integer, which starts at 0. `ttl_ms` counts only for a new entry. */
bool keystore_increment(const struct keystore_handle *handle, struct bytes key, int64_t by,
                        int64_t ttl_ms, int64_t *sum, struct error *error);
/* Returns whether there was such an entry. */
bool keystore_delete(const struct keystore_handle *handle, struct bytes key);
/* Deletes the oldest entry, if there is any. */
void keystore_evict(const struct keystore_handle *handle);

/* A mark is the number of writes in this operation so far. Rolling back undoes those after it. */
size_t keystores_mark(void);
void keystores_roll_back_to(size_t mark);

/* For broker/ itself. */
void keystores_commit(void);
void keystores_roll_back(void);
void keystores_drop_for(struct exchange *exchange);
void keystores_deinit(void);

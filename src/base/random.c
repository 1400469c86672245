#include "base/random.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

#include "base/log.h"

enum { RANDOM_CHARACTERS = 22 };

void random_fill(void *target, size_t size) {
    if (getentropy(target, size) != 0)
        log_fatal("cannot get random bytes: %s", strerror(errno));
}

struct bytes random_name(struct bytes prefix, uint8_t storage[RANDOM_NAME_MAX]) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    assert(prefix.size + RANDOM_CHARACTERS <= RANDOM_NAME_MAX);
    uint8_t *suffix = store_bytes(storage, prefix);
    random_fill(suffix, RANDOM_CHARACTERS);
    for (size_t i = 0; i < RANDOM_CHARACTERS; i++)
        suffix[i] = (uint8_t)alphabet[suffix[i] % (sizeof alphabet - 1)];
    return (struct bytes){storage, prefix.size + RANDOM_CHARACTERS};
}

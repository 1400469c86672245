/* A growing run of bytes. All zeroes is an empty buffer, which holds no memory. */
#pragma once

#include "base/bytes.h"

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* Makes room for at least `count` more bytes. Pointers into the buffer are then stale. */
void buffer_grow(struct buffer *buffer, size_t count);
/* Drops the first `count` bytes, and the capacity that the rest does not need. */
void buffer_keep_rest(struct buffer *buffer, size_t count);
/* Leaves an empty buffer. */
void buffer_free(struct buffer *buffer);

/* Returns where up to `count` bytes may be written; buffer_commit then says where they end. */
static ALWAYS_INLINE uint8_t *buffer_reserve(struct buffer *buffer, size_t count) {
    if (unlikely(buffer->capacity - buffer->size <= count))
        buffer_grow(buffer, count);
    return buffer->data + buffer->size;
}

static inline void buffer_commit(struct buffer *buffer, const uint8_t *end) {
    buffer->size = (size_t)(end - buffer->data);
}

static inline struct bytes buffer_bytes(const struct buffer *buffer) {
    return (struct bytes){buffer->data, buffer->size};
}

void buffer_put(struct buffer *buffer, struct bytes view);
/* Appends the low `width` bytes of the number, big-endian. */
void buffer_put_number(struct buffer *buffer, uint64_t value, size_t width);
/* Appends each number in eight bytes. */
void buffer_put_numbers(struct buffer *buffer, const uint64_t *values, size_t count);
/* Append the view after its length in one byte, or in four. */
void buffer_put_short(struct buffer *buffer, struct bytes view);
void buffer_put_long(struct buffer *buffer, struct bytes view);

/* Leaves four bytes for the length of what follows, which buffer_end_long fills in. */
size_t buffer_begin_long(struct buffer *buffer);
void buffer_end_long(struct buffer *buffer, size_t begun);

#include "base/buffer.h"

#include <assert.h>

#include "base/memory.h"

enum { FIRST_CAPACITY = 256 };

static void move_to_capacity(struct buffer *buffer, struct bytes kept, size_t capacity) {
    uint8_t *data = memory_alloc(capacity);
    store_bytes(data, kept);
    memory_free(buffer->data, buffer->capacity);
    *buffer = (struct buffer){data, kept.size, capacity};
}

void buffer_grow(struct buffer *buffer, size_t count) {
    size_t doubled = buffer->size ? 2 * buffer->size : FIRST_CAPACITY;
    size_t needed = buffer->size + count + 1;
    move_to_capacity(buffer, buffer_bytes(buffer), needed > doubled ? needed : doubled);
}

void buffer_keep_rest(struct buffer *buffer, size_t count) {
    if (count == buffer->size)
        buffer_free(buffer);
    else
        move_to_capacity(buffer, bytes_skip(buffer_bytes(buffer), count), buffer->size - count);
}

void buffer_free(struct buffer *buffer) {
    memory_free(buffer->data, buffer->capacity);
    *buffer = (struct buffer){0};
}

void buffer_put(struct buffer *buffer, struct bytes view) {
    buffer_commit(buffer, store_bytes(buffer_reserve(buffer, view.size), view));
}

void buffer_put_number(struct buffer *buffer, uint64_t value, size_t width) {
    uint8_t *to = buffer_reserve(buffer, width);
    buffer->size += width;
    for (; width > 0; value >>= 8)
        to[--width] = (uint8_t)value;
}

void buffer_put_numbers(struct buffer *buffer, const uint64_t *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        buffer_commit(buffer, store_64(buffer_reserve(buffer, sizeof *values), values[i]));
}

void buffer_put_short(struct buffer *buffer, struct bytes view) {
    assert(view.size <= UINT8_MAX);
    uint8_t *to = buffer_reserve(buffer, 1 + view.size);
    buffer_commit(buffer, store_bytes(store_8(to, (uint8_t)view.size), view));
}

void buffer_put_long(struct buffer *buffer, struct bytes view) {
    uint8_t *to = buffer_reserve(buffer, 4 + view.size);
    buffer_commit(buffer, store_bytes(store_32(to, (uint32_t)view.size), view));
}

size_t buffer_begin_long(struct buffer *buffer) {
    buffer_put_number(buffer, 0, 4);
    return buffer->size;
}

void buffer_end_long(struct buffer *buffer, size_t begun) {
    store_32(buffer->data + begun - 4, (uint32_t)(buffer->size - begun));
}

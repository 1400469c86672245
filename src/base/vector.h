/* A growing array of pointers, which it does not own. All zeroes is an empty vector. */
#pragma once

#include <stddef.h>

#include "base/compiler.h"

struct vector {
    void **items;
    size_t count;
    size_t capacity;
};

void vector_grow(struct vector *vector);
/* Leaves an empty vector. */
void vector_free(struct vector *vector);

static inline void vector_push(struct vector *vector, void *item) {
    if (unlikely(vector->count == vector->capacity))
        vector_grow(vector);
    vector->items[vector->count++] = item;
}

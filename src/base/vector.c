#include "base/vector.h"

#include "base/memory.h"

void vector_grow(struct vector *vector) {
    size_t capacity = vector->capacity ? 2 * vector->capacity : 4;
    vector->items =
        memory_resize(vector->items, vector->capacity * sizeof(void *), capacity * sizeof(void *));
    vector->capacity = capacity;
}

void vector_free(struct vector *vector) {
    memory_free(vector->items, vector->capacity * sizeof(void *));
    *vector = (struct vector){0};
}

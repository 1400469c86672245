#include "base/map.h"

#include "base/memory.h"
#include "base/random.h"

enum { FEWEST_SLOTS = 4 };

uint64_t map_seed;

__attribute__((constructor)) static void choose_seed(void) {
    random_fill(&map_seed, sizeof map_seed);
}

static size_t slot_count(const struct map *map) {
    return map->slots ? (size_t)map->mask + 1 : 0;
}

static void link_node(struct map *map, struct map_node *node) {
    struct map_node **slot = &map->slots[node->hash & map->mask];
    node->next = *slot;
    *slot = node;
}

static void resize(struct map *map, size_t count) {
    struct map old = *map;
    map->slots = memory_alloc_zeroed(count * sizeof(struct map_node *));
    map->mask = (uint32_t)(count - 1);
    for (size_t i = 0; i < slot_count(&old); i++) {
        for (struct map_node *node = old.slots[i], *next; node; node = next) {
            next = node->next;
            link_node(map, node);
        }
    }
    memory_free(old.slots, slot_count(&old) * sizeof(struct map_node *));
}

void map_add(struct map *map, struct map_node *node, struct bytes key) {
    /* At most half full, since a look-up that has to follow a chain mispredicts a branch. */
    if (2 * (size_t)map->count >= slot_count(map))
        resize(map, map->slots ? 2 * slot_count(map) : FEWEST_SLOTS);
    node->key = key;
    node->hash = map_hash(key);
    link_node(map, node);
    map->count++;
}

void map_remove(struct map *map, struct map_node *node) {
    struct map_node **slot = &map->slots[node->hash & map->mask];
    while (*slot != node)
        slot = &(*slot)->next;
    *slot = node->next;
    if (--map->count == 0) {
        memory_free(map->slots, slot_count(map) * sizeof(struct map_node *));
        *map = (struct map){0};
    } else if (16 * (size_t)map->count < slot_count(map)) {
        resize(map, slot_count(map) / 4);
    }
}

struct map_node *map_next(const struct map *map, const struct map_node *node) {
    if (node && node->next)
        return node->next;
    for (size_t i = node ? (node->hash & map->mask) + 1 : 0; i < slot_count(map); i++) {
        if (map->slots[i])
            return map->slots[i];
    }
    return NULL;
}

/* A map doubles or halves a few slots at a time (linear hashing): moving half a million nodes at
 * once would hold up the loop for 20 ms. */
#include "base/map.h"

#include <sys/mman.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/turn.h"

enum { FEWEST_SLOTS = 4, STEP_SLOTS = 32, MAPPED_BYTES_MIN = 2 << 20 };

uint64_t map_seed;

__attribute__((constructor)) static void choose_seed(void) {
    random_fill(&map_seed, sizeof map_seed);
}

static size_t slot_count(const struct map *map) {
    return map->slots ? (size_t)map->last + 1 : 0;
}

static size_t room_bytes(const struct map *map) {
    return ((size_t)map_mask(map) + 1) * sizeof(struct map_node *);
}

static void *checked(void *pages) {
    if (pages == MAP_FAILED)
        log_fatal("out of memory: the system refused a table with %zu bytes in use", memory_used);
    return pages;
}

/* A `new_size` of 0 frees it. A large table has pages of its own, since realloc would copy it. */
static void *resize_room(void *room, size_t size, size_t new_size) {
    if (size >= MAPPED_BYTES_MIN && new_size >= MAPPED_BYTES_MIN) {
        memory_used += new_size - size;
        return checked(mremap(room, size, new_size, MREMAP_MAYMOVE));
    }
    void *moved = NULL;
    if (new_size >= MAPPED_BYTES_MIN) {
        memory_used += new_size;
        moved = checked(
            mmap(NULL, new_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    } else if (new_size > 0) {
        moved = memory_alloc(new_size);
    }
    size_t kept = size < new_size ? size : new_size;
    if (moved)
        memcpy(moved, room, kept);
    turn_spend(kept / TURN_BYTES_PER_UNIT);
    if (size >= MAPPED_BYTES_MIN) {
        memory_used -= size;
        munmap(room, size);
    } else {
        memory_free(room, size);
    }
    return moved;
}

static void link_node(struct map *map, struct map_node *node) {
    struct map_node **slot = &map->slots[map_slot_of(map, node->hash)];
    node->next = *slot;
    *slot = node;
}

static void relink(struct map *map, size_t slot) {
    struct map_node *node = map->slots[slot];
    map->slots[slot] = NULL;
    turn_spend(1);
    for (struct map_node *next; node; node = next) {
        next = node->next;
        link_node(map, node);
    }
}

static void split_slots(struct map *map) {
    if (map->last == map_mask(map))
        map->slots = resize_room(map->slots, room_bytes(map), 2 * room_bytes(map));
    do {
        map->slots[++map->last] = NULL;
        relink(map, map->last & map_mask(map) >> 1);
    } while (map->last != map_mask(map) && map->last % STEP_SLOTS != STEP_SLOTS - 1);
}

static void join_slots(struct map *map) {
    size_t room = room_bytes(map);
    do
        relink(map, map->last--);
    while (map->last != map_mask(map) && map->last % STEP_SLOTS != STEP_SLOTS - 1);
    if (room_bytes(map) != room)
        map->slots = resize_room(map->slots, room, room_bytes(map));
}

void map_add(struct map *map, struct map_node *node, struct bytes key) {
    size_t count = map->count;
    if (!map->slots) {
        map->last = FEWEST_SLOTS - 1;
        map->slots = memory_alloc_zeroed(room_bytes(map));
    } else if (2 * count > map->last || (map->last != map_mask(map) && 8 * count > map_mask(map))) {
        /* At most half full, since a look-up that has to follow a chain mispredicts a branch. */
        split_slots(map);
    }
    node->key = key;
    node->hash = map_hash(key);
    link_node(map, node);
    map->count++;
}

struct vector map_list(const struct map *map) {
    struct vector nodes = {0};
    map_for_each (node, map)
        vector_push(&nodes, node);
    return nodes;
}

void map_remove(struct map *map, struct map_node *node) {
    struct map_node **slot = &map->slots[map_slot_of(map, node->hash)];
    while (*slot != node)
        slot = &(*slot)->next;
    *slot = node->next;
    if (--map->count == 0) {
        resize_room(map->slots, room_bytes(map), 0);
        *map = (struct map){0};
    } else if (16 * (size_t)map->count < map_mask(map)) {
        join_slots(map);
    }
}

struct map_node *map_next(const struct map *map, const struct map_node *node) {
    if (node && node->next)
        return node->next;
    for (size_t i = node ? map_slot_of(map, node->hash) + 1 : 0; i < slot_count(map); i++) {
        if (map->slots[i])
            return map->slots[i];
    }
    return NULL;
}

/* A position is a hash with its bits reversed. In that order each slot is one range, which growing
 * splits and shrinking joins with its neighbour. */
static uint64_t reverse_bits(uint64_t bits) {
    bits = (bits >> 1 & 0x5555555555555555) | (bits & 0x5555555555555555) << 1;
    bits = (bits >> 2 & 0x3333333333333333) | (bits & 0x3333333333333333) << 2;
    bits = (bits >> 4 & 0x0f0f0f0f0f0f0f0f) | (bits & 0x0f0f0f0f0f0f0f0f) << 4;
    return __builtin_bswap64(bits);
}

struct map_node *map_scan(const struct map *map, uint64_t *position) {
    if (!map->slots) {
        *position = 0;
        return NULL;
    }
    uint32_t mask = map_mask(map);
    size_t slot = map_slot_of(map, reverse_bits(*position));
    bool is_split = (slot | (mask ^ mask >> 1)) <= map->last;
    *position = (*position | ~reverse_bits(is_split ? mask : mask >> 1)) + 1;
    return map->slots[slot];
}

bool map_is_ahead(const struct map_node *node, uint64_t position) {
    return reverse_bits(node->hash) >= position;
}

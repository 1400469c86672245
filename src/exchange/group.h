/* Groups of bindings that match the same messages: what the built-in types' indexes lead to.
 * A group is a `struct list` of members, and a member is its binding's handle. */
#pragma once

#include "base/memory.h"
#include "broker/route.h"

struct member {
    struct list link;
    const struct binding *binding;
    void *place; /* whatever holds the group, for the type to tidy up */
};

static inline struct member *group_join(struct list *group, const struct binding *binding,
                                        void *place) {
    struct member *member = memory_alloc(sizeof *member);
    *member = (struct member){.binding = binding, .place = place};
    list_append(group, &member->link);
    return member;
}

/* Returns the member's place. */
static inline void *group_leave(struct member *member) {
    void *place = member->place;
    list_remove(&member->link);
    memory_free(member, sizeof *member);
    return place;
}

static ALWAYS_INLINE void group_deliver(const struct list *group, struct route *route) {
    for (const struct list *link = group->next; link != group; link = link->next)
        route_deliver(route, CONTAINER_OF(link, struct member, link)->binding);
}

/* Circular, doubly linked lists whose links live inside their items.
 * A head and a link are the same type; a link that is in no list points at itself. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

struct list {
    struct list *next;
    struct list *previous;
};

/* The initializer of a static head. */
#define LIST_EMPTY_AT(head) \
    { &(head), &(head) }

/* The first item of a list that is not empty. */
#define LIST_FIRST_OF(head, type, member) CONTAINER_OF((head)->next, type, member)

/* Visits each link in order. The body may remove `link`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its first argument */
#define list_for_each(link, head)                                                         \
    for (struct list *link = (head)->next, *link##_next = (link)->next; (link) != (head); \
         (link) = link##_next, link##_next = (link)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *list) {
    list->next = list;
    list->previous = list;
}

static inline bool list_is_empty(const struct list *head) {
    return head->next == head;
}

static inline bool list_is_linked(const struct list *link) {
    return link->next != link;
}

/* Puts `link` before `head`, which is the end of the list if `head` is its head. */
static inline void list_append(struct list *head, struct list *link) {
    link->next = head;
    link->previous = head->previous;
    head->previous->next = link;
    head->previous = link;
}

/* Does nothing to a link that is in no list. */
static inline void list_remove(struct list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

static inline void list_move_to_end(struct list *head, struct list *link) {
    list_remove(link);
    list_append(head, link);
}

/* Moves all items of `from` to the end of `head`. */
static inline void list_append_all(struct list *head, struct list *from) {
    if (list_is_empty(from))
        return;
    from->next->previous = head->previous;
    head->previous->next = from->next;
    from->previous->next = head;
    head->previous = from->previous;
    list_init(from);
}

/* Which pages are in memory.
 *
 * Resident pages are in order of use, and the oldest leave when all exceed a budget. The budget is
 * small, and grows by what consumers took in the last moments: what they are about to take is not
 * worth writing. So memory follows the rate of traffic, and not the length of a backlog. */
#pragma once

#include "broker/broker.h"
#include "broker/page.h"

struct cache {
    size_t resident_bytes; /* a message counts for each page that has it */
    size_t ceiling_bytes;  /* above which publishers wait for the disk */
    size_t taken_bytes;    /* in this window of time */
    size_t lanes_in_use;
    size_t reading_pages; /* that lanes which are consumed from disk may have resident */
    size_t damaged_pages;
    uint64_t loads;       /* counts the ends of waits for a page */
    bool starved;         /* over its ceiling, and the disk has no room */
    struct list pages;    /* the resident ones, least recently used first */
    struct error failure; /* of the last load that failed */
};

extern struct cache cache;

static inline void cache_count_message(struct page *page, const struct message *message) {
    page->resident_bytes += message_size(message);
    cache.resident_bytes += message_size(message);
}

static inline bool cache_exceeds(size_t bytes) {
    return unlikely(cache.resident_bytes > bytes) && broker.backlog_bytes > bytes;
}

/* Makes it the most recently used of the resident pages. */
static inline void cache_add(struct page *page) {
    page->state = PAGE_RESIDENT;
    list_move_to_end(&cache.pages, &page->cache_link);
}

/* A consumer has got it, whether from a page or at once. */
static inline void cache_note_passed(const struct message *message) {
    cache.taken_bytes += message_size(message);
}

static inline void cache_note_taken(struct page *page, const struct message *message) {
    cache_note_passed(message);
    page->unused_since_ms = 0;
    if (cache.pages.previous != &page->cache_link)
        cache_add(page);
}

/* Has the page loaded, unless it is resident or has failed. Its queue is then scheduled. */
void cache_demand(struct page *page);
/* Lists a stored page, some of whose messages are settled, for the next cache_review. */
void cache_suspect(struct page *page);
/* Drops the messages of a page that is resident and stored. */
void cache_unload(struct page *page);

/* At the end of a turn: evicts while the share lasts, and starts loads.
 * Returns whether there is more to evict at once. */
bool cache_run(void);
/* Call at intervals. Has pages that are mostly settled stored anew, and failed ones tried again. */
void cache_review(void);
bool cache_needs_review(void);
void cache_deinit(void);

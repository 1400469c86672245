#include "broker/cache.h"

#include <inttypes.h>

#include "amqp/reply.h"
#include "base/log.h"
#include "base/turn.h"
#include "broker/page_disk.h"
#include "broker/placement.h"
#include "broker/work.h"
#include "store/journal.h"
#include "store/space.h"
#include "store/spool.h"

enum {
    WINDOW_MS = 100,
    PASSED_OVER_MAX = 64,
    LOADS_AT_ONCE_MAX = 64,
    /* A page is stored anew when it needs less than this part of the disk that it pins. */
    SPARSE_DIVISOR = 4,
    /* Small pages are merged this many at a time, and only with their like, so that a message is
     * rewritten a few times at most on its way into a full page. */
    MERGED_PAGES_MIN = 8,
    MERGED_GROWTH_MIN = 4,
    MERGED_EXTENTS_MAX = 256,
    RETRY_AFTER_MS = 2000,
};

struct cache cache = {.ceiling_bytes = SIZE_MAX, .pages = LIST_EMPTY_AT(cache.pages)};

static struct list demanded = LIST_EMPTY_AT(demanded);
static struct list to_repack = LIST_EMPTY_AT(to_repack);
static struct list failed = LIST_EMPTY_AT(failed);
static int64_t failed_at_ms;
static struct vector suspects; /* of held pages */
static size_t suspects_due;    /* the first so many were there at the last review */
static size_t loading_bytes;
static size_t loading_count;
static int64_t window_began_ms;
static size_t taken_before_bytes; /* in the window before this one */

static struct page *first_of(const struct list *pages) {
    return LIST_FIRST_OF(pages, struct page, cache_link);
}

void cache_unload(struct page *page) {
    for (size_t i = 0; page->resident_bytes > 0; i++)
        page_release_message(page, &page->slots[i]);
    if (!page->touched)
        page_free_slots(page);
    list_remove(&page->cache_link);
    page->state = PAGE_COLD;
    turn_spend(page->count / 2);
}

/* Loading */

static void want(struct page *page, struct list *line) {
    page->state = PAGE_WANTED;
    list_move_to_end(line, &page->cache_link);
}

void cache_demand(struct page *page) {
    if (page->demanded || page->state == PAGE_RESIDENT || page->state == PAGE_FAILED)
        return;
    page->demanded = true;
    if (page->state != PAGE_LOADING)
        want(page, &demanded);
}

static bool is_sparse(const struct page *page, size_t needed_bytes) {
    return page_stored_bytes(page) > SPARSE_DIVISOR * needed_bytes + store.tuning.page_bytes / 64;
}

static void repack_if_worthwhile(struct page *page) {
    size_t needed_bytes = page->resident_bytes + page->live * (size_t)PLACEMENT_SIZE;
    if ((page->extent_count >= MERGED_PAGES_MIN || is_sparse(page, needed_bytes)) &&
        space_allows(needed_bytes))
        page_store(page);
}

static void describe_failure(const struct read *read, struct error *error) {
    const struct reading *part = read->readings;
    while (part < read->readings + read->count - 1 && part->valid == part->extent->size)
        part++;
    struct file_name name = file_name(FILE_SEGMENT, part->segment->number);
    if (part->result < 0)
        error_format(error, 0, "cannot read %s/%s at offset %" PRIu64 ": %s", store.path, name.text,
                     part->offset, strerror(-part->result));
    else
        store_damage(name.text, part->offset + part->valid, "a message fails its checksum", error);
    error->code = REPLY_INTERNAL_ERROR;
}

static void fail_load(struct page *page, const struct read *read) {
    cache_unload(page);
    describe_failure(read, &cache.failure);
    if (!page->damaged)
        log_error(OBJECT_FORMAT " stops at a message that it cannot load: %s",
                  DESTINATION_ARGS(&page->lane->queue->destination), cache.failure.text);
    page->state = PAGE_FAILED;
    list_append(&failed, &page->cache_link);
    failed_at_ms = clock_steady_ms;
}

static void accept_load(struct page *page) {
    cache_add(page);
    lane_note_loaded(page->lane, page);
    page->unused_since_ms = clock_steady_ms;
    if (page->repack)
        repack_if_worthwhile(page);
    page->repack = false;
    if (!page->demanded)
        cache_unload(page);
}

static void finish_load(const struct read *read) {
    struct page *page = read->context;
    for (size_t i = 0; i < read->count; i++)
        loading_bytes -= read->readings[i].extent->size;
    loading_count--;
    if (page->lane) {
        bool whole = page_fill(page, read) == page->live;
        if (whole)
            accept_load(page);
        else
            fail_load(page, read);
        cache.damaged_pages += (size_t)!whole - page->damaged;
        page->damaged = !whole;
        page->demanded = false;
        work_schedule(page->lane->queue);
        cache.loads++;
    }
    page_release(page);
}

static void start_loads(struct list *line, size_t share) {
    while (!list_is_empty(line) && loading_count < LOADS_AT_ONCE_MAX / share &&
           loading_bytes < 2 * store.tuning.batch_bytes / share) {
        struct page *page = first_of(line);
        list_remove(&page->cache_link);
        page->state = PAGE_LOADING;
        loading_bytes += page_stored_bytes(page);
        loading_count++;
        extents_read(page->extents, page->extent_count, finish_load, page_hold(page));
    }
}

/* Merging small pages */

static bool can_merge(const struct page *page) {
    return page->state == PAGE_COLD && !page->slots && page->live == page->count;
}

/* The first of the longest run of small pages that ends with `last` and is worth merging. */
static struct page *find_merger(const struct page *last) {
    struct page *found = NULL;
    size_t pages = 0;
    size_t extents = 0;
    size_t bytes = 0;
    size_t largest = 0;
    uint64_t end = page_end(last);
    for (const struct list *link = &last->link; link != &last->lane->pages; link = link->previous) {
        struct page *page = page_at(link);
        size_t size = page_stored_bytes(page);
        bytes += size;
        extents += page->extent_count;
        if (!can_merge(page) || page_end(page) != end || bytes > store.tuning.page_bytes ||
            extents > MERGED_EXTENTS_MAX || page_end(last) - page->first > store.tuning.page_slots)
            break;
        largest = size > largest ? size : largest;
        if (++pages >= MERGED_PAGES_MIN && bytes >= MERGED_GROWTH_MIN * largest)
            found = page;
        if (page == page->lane->cursor)
            break;
        end = page->first;
    }
    return found;
}

/* Many queues that grow slowly leave memory in many small pages. A run of them becomes one page at
 * once, and one extent when it has been read and stored again. */
static void merge_small_pages(const struct page *last) {
    struct page *merged = find_merger(last);
    uint64_t end = page_end(last);
    while (merged && page_end(merged) < end) {
        struct page *next = page_at(merged->link.next);
        for (size_t i = 0; i < next->extent_count; i++)
            page_add_extent(merged, extent_hold(next->extents[i]));
        merged->count += next->count;
        merged->live += next->live;
        merged->kept += next->kept;
        if (next->earliest_expiry_ms < merged->earliest_expiry_ms)
            merged->earliest_expiry_ms = next->earliest_expiry_ms;
        next->live = 0;
        page_drop(next);
    }
    if (merged) {
        merged->repack = true;
        want(merged, &to_repack);
    }
}

/* Evicting */

static size_t budget_bytes(void) {
    int64_t age_ms = clock_steady_ms - window_began_ms;
    if (age_ms >= WINDOW_MS) {
        taken_before_bytes = age_ms < 2L * WINDOW_MS ? cache.taken_bytes : 0;
        cache.taken_bytes = 0;
        window_began_ms = clock_steady_ms;
    }
    const struct tuning *tuning = &store.tuning;
    size_t bytes =
        tuning->cache_bytes + cache.lanes_in_use * (tuning->page_bytes / 64) +
        cache.reading_pages * tuning->page_bytes +
        (cache.taken_bytes > taken_before_bytes ? cache.taken_bytes : taken_before_bytes);
    size_t most = broker.limits.memory_bytes / (broker.memory_alarm ? 16 : 4);
    return bytes < most ? bytes : most;
}

/* Returns false if the page has to stay for now. */
static bool evict(struct page *page) {
    if (page->unused_since_ms && clock_steady_ms - page->unused_since_ms < WINDOW_MS)
        return false;
    if (page->extent_count == 0) {
        if (!space_allows(page->resident_bytes)) {
            cache.starved = true;
            return false;
        }
        page_store(page);
    }
    cache_unload(page);
    /* Not in recovery: a page whose settlement is yet to be replayed may have lost its segment. */
    if (journal.is_open)
        merge_small_pages(page);
    return true;
}

static bool evict_some(void) {
    size_t budget = budget_bytes();
    cache.ceiling_bytes = budget + budget / 2;
    cache.starved = false;
    for (size_t passed = 0; cache_exceeds(budget) && passed < PASSED_OVER_MAX;) {
        if (list_is_empty(&cache.pages))
            break;
        struct page *page = first_of(&cache.pages);
        if (page->extent_count == 0 && spool_is_backed_up())
            break;
        if (turn_share_is_spent())
            return true;
        if (!evict(page)) {
            cache_add(page);
            passed++;
        }
    }
    cache.starved &= cache_exceeds(cache.ceiling_bytes);
    return false;
}

/* Repacking pages that are mostly settled */

void cache_suspect(struct page *page) {
    page->suspect = true;
    vector_push(&suspects, page_hold(page));
}

/* A guess that errs on the low side, for a page that is not resident. */
static size_t estimate_needed_bytes(const struct page *page) {
    if (!page->slots)
        return page_stored_bytes(page) * page->live / page->count;
    size_t bytes = page->live * (size_t)PLACEMENT_SIZE;
    for (size_t i = 0; i < page->count; i++)
        bytes += page->slots[i].state != SLOT_SETTLED ? page->slots[i].body_size : 0;
    return bytes;
}

static void examine(struct page *page) {
    turn_spend(1 + page->count / 16);
    if (page->state == PAGE_RESIDENT) {
        repack_if_worthwhile(page);
    } else if (is_sparse(page, estimate_needed_bytes(page))) {
        page->repack = true;
        if (page->state == PAGE_COLD)
            want(page, &to_repack);
    }
}

static bool examine_some(void) {
    while (suspects_due > 0 && !spool_is_backed_up() && !space_is_low(0)) {
        if (turn_share_is_spent())
            return true;
        struct page *page = suspects.items[--suspects_due];
        suspects.items[suspects_due] = suspects.items[--suspects.count];
        page->suspect = false;
        if (page->lane)
            examine(page);
        page_release(page);
    }
    return false;
}

bool cache_run(void) {
    bool more = evict_some() || examine_some();
    start_loads(&demanded, 1);
    if (!spool_is_backed_up())
        start_loads(&to_repack, 4);
    return more;
}

void cache_review(void) {
    suspects_due = suspects.count;
    if (suspects.count == 0)
        vector_free(&suspects);
    while (!list_is_empty(&failed) && clock_steady_ms - failed_at_ms >= RETRY_AFTER_MS) {
        struct page *page = first_of(&failed);
        list_remove(&page->cache_link);
        page->state = PAGE_COLD;
        work_schedule(page->lane->queue);
    }
}

bool cache_needs_review(void) {
    return suspects.count > 0 || !list_is_empty(&failed) || cache_exceeds(cache.ceiling_bytes) ||
           (cache_exceeds(store.tuning.cache_bytes) && cache.taken_bytes + taken_before_bytes > 0);
}

void cache_deinit(void) {
    for (size_t i = 0; i < suspects.count; i++)
        page_release(suspects.items[i]);
    vector_free(&suspects);
    suspects_due = 0;
    cache.ceiling_bytes = SIZE_MAX;
}

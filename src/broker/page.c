#include "broker/page.h"

#include <assert.h>

#include "base/turn.h"
#include "broker/broker.h"
#include "broker/cache.h"
#include "broker/lane.h"
#include "store/store.h"

enum { FIRST_SLOTS = 4, SKIPPED_SLOTS_MAX = 16 };

static struct list dropped = LIST_EMPTY_AT(dropped);

struct page *page_create(struct lane *lane, uint64_t first) {
    struct page *page = memory_alloc(sizeof *page);
    *page = (struct page){
        .lane = lane, .first = first, .earliest_expiry_ms = NEVER, .holds = 1, .state = PAGE_COLD};
    list_init(&page->cache_link);
    cache.lanes_in_use += list_is_empty(&lane->pages);
    list_append(&lane->pages, &page->link);
    return page;
}

static void resize_slots(struct page *page, size_t capacity) {
    size_t size = page->capacity * sizeof(struct slot);
    size_t new_size = capacity * sizeof(struct slot);
    if (capacity > 0) {
        page->slots = memory_resize(page->slots, size, new_size);
    } else {
        memory_free(page->slots, size);
        page->slots = NULL;
    }
    broker.backlog_bytes += new_size - size;
    page->capacity = (uint16_t)capacity;
}

bool page_takes(const struct page *page, uint64_t sequence, const struct message *message) {
    return page->extent_count == 0 && sequence - page->first < store.tuning.page_slots &&
           sequence - page_end(page) <= SKIPPED_SLOTS_MAX &&
           page->resident_bytes + message_size(message) <= store.tuning.page_bytes;
}

void page_append(struct page *page, uint64_t sequence, struct slot slot) {
    size_t index = sequence - page->first;
    if (unlikely(index >= page->capacity)) {
        size_t capacity = index ? 4 * index : FIRST_SLOTS;
        resize_slots(page, capacity < store.tuning.page_slots ? capacity : store.tuning.page_slots);
    }
    assert(page->slots);
    while (unlikely(page->count < index))
        page->slots[page->count++] = (struct slot){.state = SLOT_SETTLED};
    page->slots[page->count++] = slot;
    page->live++;
    page->kept += slot.kept;
    if (unlikely(slot.expires_at_ms < page->earliest_expiry_ms))
        page->earliest_expiry_ms = slot.expires_at_ms;
    cache_count_message(page, message_hold(slot.message));
}

void page_make_slots(struct page *page) {
    if (page->slots)
        return;
    resize_slots(page, page->count);
    for (size_t i = 0; i < page->count; i++)
        page->slots[i] = (struct slot){.state = SLOT_READY, .kept = true};
}

void page_free_slots(struct page *page) {
    resize_slots(page, 0);
}

void page_trim(struct page *page) {
    size_t begin = 0;
    while (page->slots[begin].state == SLOT_SETTLED)
        begin++;
    while (page->slots[page->count - 1].state == SLOT_SETTLED)
        page->count--;
    page->first += begin;
    page->count -= begin;
    if (begin > 0)
        memmove(page->slots, page->slots + begin, page->count * sizeof(struct slot));
    if (page->count < page->capacity / 2)
        resize_slots(page, page->count);
}

void page_release_message(struct page *page, struct slot *slot) {
    if (!slot->message)
        return;
    size_t size = message_size(slot->message);
    page->resident_bytes -= size;
    cache.resident_bytes -= size;
    message_release(slot->message);
    slot->message = NULL;
}

void page_settle(struct page *page, struct slot *slot) {
    page_release_message(page, slot);
    page->out -= slot->state == SLOT_OUT;
    page->live--;
    page->kept -= slot->kept;
    page->touched = true;
    slot->state = SLOT_SETTLED;
    if (unlikely(page->extent_count > 0 && !page->suspect))
        cache_suspect(page);
}

size_t page_stored_bytes(const struct page *page) {
    size_t bytes = 0;
    for (size_t i = 0; i < page->extent_count; i++)
        bytes += page->extents[i]->size;
    return bytes;
}

void page_add_extent(struct page *page, struct extent *extent) {
    size_t size = page->extent_count * sizeof(struct extent *);
    page->extents = memory_resize(page->extents, size, size + sizeof(struct extent *));
    page->extents[page->extent_count++] = extent;
}

void page_release_extents(struct page *page, bool replaced) {
    for (size_t i = 0; i < page->extent_count; i++)
        extent_release(page->extents[i], replaced);
    memory_free(page->extents, page->extent_count * sizeof(struct extent *));
    page->extents = NULL;
    page->extent_count = 0;
}

static void empty_out(struct page *page) {
    for (size_t i = 0; page->resident_bytes > 0; i++)
        page_release_message(page, &page->slots[i]);
    page_free_slots(page);
    page_release_extents(page, false);
    page_release(page);
}

void page_drop(struct page *page) {
    list_remove(&page->link);
    list_remove(&page->cache_link);
    cache.lanes_in_use -= list_is_empty(&page->lane->pages);
    cache.damaged_pages -= page->damaged;
    cache.loads += page->demanded; /* nobody need wait for it any longer */
    page->lane = NULL;
    if (likely(page->live == 0))
        empty_out(page);
    else
        list_append(&dropped, &page->link);
}

void pages_sweep(void) {
    while (pages_need_sweeping() && !turn_share_is_spent()) {
        struct page *page = page_at(dropped.next);
        turn_spend(4 + (page->resident_bytes > 0 ? page->count : 0));
        list_remove(&page->link);
        empty_out(page);
    }
}

bool pages_need_sweeping(void) {
    return !list_is_empty(&dropped);
}

struct page *page_hold(struct page *page) {
    page->holds++;
    return page;
}

void page_release(struct page *page) {
    if (--page->holds == 0)
        memory_free(page, sizeof *page);
}

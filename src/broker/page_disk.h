/* A page's way to disk and back.
 *
 * A page is stored as a new extent. Messages that another queue's page has stored already are only
 * linked to, if that takes at least half of the other extent: so a fanned-out message is on disk
 * once, and yet a page never pins, or has to read, much more than it needs. */
#pragma once

#include "broker/page.h"

/* For a resident page. If it was stored before, the new extent replaces the old ones. */
void page_store(struct page *page);

/* Puts the messages that were read into their slots, passing over any damage.
 * Returns how many of the page's unsettled messages it found. */
size_t page_fill(struct page *page, const struct read *read);

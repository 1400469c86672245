/* The measured loop: all publishers and consumers on one thread. It exits the process unless every
 * message arrives once, in its publisher's order, at the right queue. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Connects the publishers and consumers of `options`. The queues must exist. */
void traffic_connect(void);

/* Publishes until the deadline (see now_seconds) or until `limit` messages have been published in
 * all, and then waits for what is on its way. */
void traffic_run(double deadline, uint64_t limit);

/* Deliveries so far or, without consumers, publishes. */
uint64_t traffic_completed(void);

/* The latencies of the last run in microseconds, sorted. There are none unless the window is 1. */
const float *traffic_latencies(size_t *count);

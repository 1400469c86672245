/* A lane in a checkpoint, and its way back from there and through the journal.
 *
 * None of this reads a message from a segment: counts come from the pages' own records, and a page
 * that a settlement covers is dropped unseen. */
#pragma once

#include "broker/lane.h"

/* Writes the lane into the checkpoint, first storing those of its pages that need it. */
void lane_image_write(struct lane *lane);

/* Each takes the fields that follow the lane's id. False if they make no sense. */
bool lane_restore(struct lane *lane, struct record *record);
bool lane_restore_page(struct lane *lane, struct record *record);
bool lane_replay_settle(struct lane *lane, struct record *record);
bool lane_replay_lease(struct lane *lane, struct record *record);
bool lane_replay_delivered(struct lane *lane, struct record *record);

/* After the last record. Returns the number of its messages, which are all ready. */
int64_t lane_finish_recovery(struct lane *lane);

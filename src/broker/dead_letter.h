/* Dead letters: messages that left a queue unacknowledged, on their way to its dead-letter
 * exchange.
 *
 * One stays unsettled in its own queue until the moment it is routed, so a crash finds it in one of
 * the two places. They wait in one line, in order of death. One that must not be lost and cannot go
 * now (a script failed, or its queue promises at-least-once and no queue would take it) is held and
 * tried again, until its own queue is deleted. */
#pragma once

#include "broker/death.h"

/* For a message that is out. It is settled at once if the queue has no dead-letter exchange. */
void dead_letter(struct queue *queue, struct place place, enum death_reason reason);
/* For one that the queue did not take in. It was never promised anything, and is not held. */
void dead_letter_refused(struct queue *queue, struct message *message);

/* A publisher whose messages make dead letters has to wait while they pile up. */
extern uint64_t dead_letters_made;
bool dead_letters_pile_up(void);

/* Routes dead letters while the turn's share lasts. */
void dead_letters_route(void);
bool dead_letters_are_waiting(void);
/* For a transaction, which has to lie within one batch: routes at once, and out of turn, those that
 * were made since `dead_letters_made` had this value, as far as their messages are in memory. */
void dead_letters_route_since(uint64_t made);
/* Drops those whose queue has been deleted. */
void dead_letters_drop_orphans(void);

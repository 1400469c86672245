#include "base/clock.h"

#include <time.h>

#include "base/compiler.h"

int64_t clock_wall_ms;
int64_t clock_steady_ms;

static void read_clocks(struct ev_loop *loop, UNUSED ev_check *watcher, UNUSED int events) {
    struct timespec steady;
    clock_gettime(CLOCK_MONOTONIC, &steady);
    clock_steady_ms = steady.tv_sec * 1000 + steady.tv_nsec / 1000000;
    clock_wall_ms = (int64_t)(ev_now(loop) * 1000);
}

void clock_init(void) {
    static ev_check turn_began;
    if (!ev_is_active(&turn_began)) {
        ev_check_init(&turn_began, read_clocks);
        ev_set_priority(&turn_began, EV_MAXPRI);
        ev_check_start(EV_DEFAULT, &turn_began);
        ev_unref(EV_DEFAULT);
    }
    ev_now_update(EV_DEFAULT);
    read_clocks(EV_DEFAULT, &turn_began, 0);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *watcher, UNUSED int events) {
    struct timer *timer = CONTAINER_OF(watcher, struct timer, watcher);
    timer->expired(timer);
}

void timer_init(struct timer *timer, void (*expired)(struct timer *timer)) {
    ev_timer_init(&timer->watcher, on_timer, 0, 0);
    timer->expired = expired;
}

void timer_start(struct timer *timer, int64_t delay_ms) {
    timer_stop(timer);
    ev_timer_set(&timer->watcher, (double)delay_ms / 1000, 0);
    ev_timer_start(EV_DEFAULT, &timer->watcher);
}

void timer_stop(struct timer *timer) {
    ev_timer_stop(EV_DEFAULT, &timer->watcher);
}

#include "store/spool.h"

#include "store/space.h"
#include "store/worker.h"

enum { TASKS_AHEAD_MAX = 2 };

static struct list tasks = LIST_EMPTY_AT(tasks);
static size_t task_count;

static struct {
    struct job job;
    struct task *task; /* NULL unless the job is submitted */
    int result;
} attempt;

static void end_task(struct task *task, bool done) {
    list_remove(&task->link);
    task_count--;
    task->finish(task, done);
}

static void run_attempt(UNUSED struct job *job) {
    attempt.result = attempt.task->run(attempt.task);
    store_check_write(attempt.result, attempt.task->name.text);
}

static void finish_attempt(UNUSED struct job *job) {
    struct task *task = attempt.task;
    attempt.task = NULL;
    if (attempt.result < 0) {
        space_note_failure(task->name.text, attempt.result);
        return;
    }
    space_note_write(task->bytes);
    end_task(task, true);
    spool_advance();
}

void spool_add(struct task *task) {
    list_append(&tasks, &task->link);
    task_count++;
}

void spool_advance(void) {
    if (attempt.task || list_is_empty(&tasks))
        return;
    struct task *task = LIST_FIRST_OF(&tasks, struct task, link);
    if (task->prepare)
        task->prepare(task);
    task->prepare = NULL;
    /* One that only closes a segment is what lets that segment be removed from a full disk. */
    if (task->bytes > 0 && !space_allows(task->bytes))
        return;
    attempt.job = (struct job){.run = run_attempt, .finish = finish_attempt};
    attempt.task = task;
    worker_submit(WORKER_SPOOL, &attempt.job);
}

bool spool_is_running(const struct task *task) {
    return task == attempt.task;
}

void spool_put_first(struct task *task) {
    list_remove(&task->link);
    list_append(tasks.next, &task->link);
    spool_advance();
}

bool spool_is_empty(void) {
    return task_count == 0;
}

bool spool_is_backed_up(void) {
    return task_count > TASKS_AHEAD_MAX;
}

void spool_abandon(void) {
    while (!list_is_empty(&tasks))
        end_task(LIST_FIRST_OF(&tasks, struct task, link), false);
}

#include "broker/queue.h"

#include "amqp/reply.h"
#include "base/memory.h"
#include "base/random.h"
#include "broker/binding.h"
#include "broker/consumer.h"
#include "broker/equivalence.h"
#include "broker/lane_log.h"
#include "broker/publish.h"
#include "broker/queue_flow.h"
#include "store/journal.h"

static void on_unused(struct timer *timer) {
    queue_destroy(CONTAINER_OF(timer, struct queue, unused_timer));
}

void queue_note_use(struct queue *queue) {
    if (queue->options.expires_ms == UNLIMITED)
        return;
    if (queue->consumer_count > 0)
        timer_stop(&queue->unused_timer);
    else
        timer_start(&queue->unused_timer, queue->options.expires_ms);
}

void queue_free(struct queue *queue) {
    destination_deinit(&queue->destination);
    memory_free(queue->lanes, queue->lane_count * sizeof(struct lane));
    memory_free_bytes(queue->arguments);
    memory_free(queue, sizeof *queue);
}

static bool check_quorum(const struct queue *queue, const struct queue_declaration *declaration,
                         struct error *error) {
    const char *fault = declaration->name.size == 0 ? "server-named"
                        : declaration->exclusive    ? "exclusive-owner"
                        : declaration->auto_delete  ? "auto-delete"
                        : !declaration->durable     ? "non-durable"
                                                    : NULL;
    return queue->options.type != QUEUE_QUORUM || !fault ||
           error_set(error, REPLY_PRECONDITION_FAILED,
                     "invalid property '%s' for " OBJECT_FORMAT " of queue type quorum", fault,
                     DESTINATION_ARGS(&queue->destination));
}

static struct queue *queue_create(struct client *client, struct bytes name,
                                  const struct queue_declaration *declaration, uint64_t id,
                                  struct error *error) {
    struct queue *queue = memory_alloc(sizeof *queue);
    *queue = (struct queue){
        .references = 1,
        .definition.id = id,
        .durable = declaration->durable && !declaration->exclusive,
        .auto_delete = declaration->auto_delete,
        .arguments = memory_copy_bytes(declaration->arguments),
        .owner = declaration->exclusive ? client : NULL,
    };
    destination_init(&queue->destination, client->vhost, DESTINATION_QUEUE, name);
    if (!queue_options_parse(&queue->destination, queue->arguments, &queue->options, error) ||
        !check_quorum(queue, declaration, error)) {
        queue_free(queue);
        return NULL;
    }
    list_init(&queue->ranks);
    list_init(&queue->consumers);
    list_init(&queue->owner_link);
    if (queue->owner)
        list_append(&client->exclusive_queues, &queue->owner_link);
    timer_init(&queue->unused_timer, on_unused);
    queue_flow_init(queue);
    destination_add(&queue->destination);
    if (queue->durable)
        definition_add(&queue->definition, DEFINITION_QUEUE);
    return queue;
}

struct queue *queue_restore(struct vhost *vhost, const struct queue_declaration *declaration,
                            uint64_t id, struct error *error) {
    return queue_create(&(struct client){.vhost = vhost}, declaration->name, declaration, id,
                        error);
}

void queue_destroy(struct queue *queue) {
    queue->deleted = true;
    destination_remove(&queue->destination);
    consumers_cancel_all(queue);
    bindings_remove_incoming(&queue->destination, OCCASION_CHANGE);
    definition_remove(&queue->definition);
    for (size_t i = 0; i < queue->lane_count; i++)
        lane_log_close(&queue->lanes[i]);
    queue_clear(queue);
    timer_stop(&queue->unused_timer);
    list_remove(&queue->owner_link);
    queue_release(queue);
}

static bool refuse_locked(const struct queue *queue, struct error *error) {
    return error_set(error, REPLY_RESOURCE_LOCKED,
                     "cannot obtain exclusive access to locked " OBJECT_FORMAT
                     ": it was declared on another connection, or with another exclusive flag",
                     DESTINATION_ARGS(&queue->destination));
}

bool queue_check_access(const struct client *client, const struct queue *queue,
                        struct error *error) {
    return !queue->owner || (queue->owner == client && !queue->is_reply_queue) ||
           refuse_locked(queue, error);
}

static bool check_equivalent(const struct client *client, const struct queue *queue,
                             const struct queue_declaration *wanted, struct error *error) {
    const struct destination *object = &queue->destination;
    if (queue->owner != (wanted->exclusive ? client : NULL))
        return refuse_locked(queue, error);
    return equivalent_flags(object, "durable", wanted->durable && !wanted->exclusive,
                            queue->durable, error) &&
           equivalent_flags(object, "auto_delete", wanted->auto_delete, queue->auto_delete,
                            error) &&
           queue_options_check_equivalent(object, wanted->arguments, queue->arguments, error);
}

static struct queue *found(struct queue *queue) {
    queue_note_use(queue);
    definition_rely(&queue->definition);
    return queue;
}

struct queue *queue_declare(struct client *client, const struct queue_declaration *declaration,
                            struct error *error) {
    uint8_t storage[RANDOM_NAME_MAX];
    struct bytes name = declaration->name;
    if (!destination_check_new_name(DESTINATION_QUEUE, name, error))
        return NULL;
    if (name.size == 0)
        name = random_name(BYTES("amq.gen-"), storage);
    struct queue *queue = queue_of(destination_find(client->vhost, DESTINATION_QUEUE, name));
    if (!queue)
        queue = queue_create(client, name, declaration, next_definition_id++, error);
    else if (!check_equivalent(client, queue, declaration, error))
        return NULL;
    return queue ? found(queue) : NULL;
}

struct queue *queue_inspect(struct client *client, struct bytes name, struct error *error) {
    struct queue *queue =
        queue_of(destination_require(client->vhost, DESTINATION_QUEUE, name, error));
    /* Whoever answers a request may ask whether the requester is still there. */
    if (!queue || (!queue->is_reply_queue && !queue_check_access(client, queue, error)))
        return NULL;
    return found(queue);
}

struct queue *queue_open(const struct client *client, struct bytes name, struct error *error) {
    struct queue *queue =
        queue_of(destination_require(client->vhost, DESTINATION_QUEUE, name, error));
    return queue && queue_check_access(client, queue, error) ? queue : NULL;
}

struct queue *queue_create_for_replies(struct client *client) {
    uint8_t storage[RANDOM_NAME_MAX];
    struct error error;
    struct queue *queue =
        queue_create(client, random_name(BYTES(REPLY_TO_NAME "."), storage),
                     &(struct queue_declaration){.exclusive = true, .auto_delete = true},
                     next_definition_id++, &error);
    queue->is_reply_queue = true;
    return queue;
}

bool queue_purge(struct client *client, struct bytes name, int64_t *count, struct error *error) {
    struct queue *queue = queue_open(client, name, error);
    if (!queue)
        return false;
    *count = queue->ready_count;
    queue_clear(queue);
    /* Messages that it does not find may have gone by settlements that are not durable yet. */
    if (definition_is_durable(&queue->definition) && !journal_is_settled())
        journal_rely_on(journal.open_batch);
    return true;
}

bool queue_delete(struct client *client, struct bytes name, bool if_unused, bool if_empty,
                  int64_t *count, struct error *error) {
    struct queue *queue = queue_open(client, name, error);
    *count = queue ? queue->ready_count : 0;
    if (!queue) {
        definitions_rely();
        return error->code == REPLY_NOT_FOUND;
    }
    const char *fault = if_empty && queue->ready_count > 0       ? "not empty"
                        : if_unused && queue->consumer_count > 0 ? "in use"
                                                                 : NULL;
    if (fault)
        return error_set(error, REPLY_PRECONDITION_FAILED, OBJECT_FORMAT " %s",
                         DESTINATION_ARGS(&queue->destination), fault);
    queue_destroy(queue);
    return true;
}

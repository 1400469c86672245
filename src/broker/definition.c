#include "broker/definition.h"

#include "broker/binding.h"
#include "broker/queue.h"
#include "store/checkpoint_file.h"
#include "store/journal.h"
#include "store/store.h"

uint64_t next_definition_id = 1;

static struct list definitions = LIST_EMPTY_AT(definitions);
static struct list *walk_next = &definitions;
static uint64_t walk_end_id;
static uint64_t last_change_batch;
static uint64_t written_below_id; /* definitions with a lower id are known to be on disk */

static struct definition_fields describe_queue(const struct queue *queue) {
    return (struct definition_fields){DEFINITION_QUEUE,
                                      queue->auto_delete ? DEFINED_AUTO_DELETE : 0,
                                      queue->destination.vhost->node.key,
                                      {queue_name(queue)},
                                      queue->arguments};
}

static struct definition_fields describe_exchange(const struct exchange *exchange) {
    return (struct definition_fields){DEFINITION_EXCHANGE,
                                      (exchange->auto_delete ? DEFINED_AUTO_DELETE : 0) |
                                          (exchange->internal ? DEFINED_INTERNAL : 0),
                                      exchange->destination.vhost->node.key,
                                      {exchange_name(exchange), exchange->type_name},
                                      exchange->arguments};
}

static struct definition_fields describe_binding(const struct binding *binding) {
    const struct destination *destination = binding->destination;
    return (struct definition_fields){
        DEFINITION_BINDING,
        destination->kind == DESTINATION_EXCHANGE ? DEFINED_TO_EXCHANGE : 0,
        destination->vhost->node.key,
        {exchange_name(binding->source), destination->node.key, binding->key},
        binding->arguments};
}

static struct definition_fields describe(const struct definition *definition) {
    if (definition->kind == DEFINITION_QUEUE)
        return describe_queue(CONTAINER_OF(definition, struct queue, definition));
    if (definition->kind == DEFINITION_EXCHANGE)
        return describe_exchange(CONTAINER_OF(definition, struct exchange, definition));
    return describe_binding(CONTAINER_OF(definition, struct binding, definition));
}

static void write_definition(const struct definition *definition,
                             struct buffer *(*begin)(enum record_type type, size_t size)) {
    struct definition_fields fields = describe(definition);
    size_t size_max = 8 + 2 + 4 * (1 + UINT8_MAX) + 4 + fields.arguments.size;
    struct buffer *out = begin(RECORD_DEFINE, size_max);
    buffer_put_number(out, definition->id, 8);
    buffer_put_number(out, fields.kind, 1);
    buffer_put_number(out, fields.flags, 1);
    buffer_put_short(out, fields.vhost);
    for (size_t i = 0; i < COUNT_OF(fields.texts); i++)
        buffer_put_short(out, fields.texts[i]);
    buffer_put_long(out, fields.arguments);
}

struct definition_fields definition_take_fields(struct record *record) {
    struct definition_fields fields = {.kind = record_number(record, 1)};
    fields.flags = (uint8_t)record_number(record, 1);
    fields.vhost = record_sized(record, 1);
    for (size_t i = 0; i < COUNT_OF(fields.texts); i++)
        fields.texts[i] = record_sized(record, 1);
    fields.arguments = record_sized(record, 4);
    return fields;
}

static void note_change(uint64_t first_new_id) {
    if (journal_is_durable(last_change_batch))
        written_below_id = first_new_id;
    last_change_batch = journal.open_batch;
}

void definition_add(struct definition *definition, enum definition_kind kind) {
    if (!store.disk)
        return;
    if (definition->id == 0)
        definition->id = next_definition_id++;
    definition->kind = kind;
    list_append(&definitions, &definition->link);
    if (!journal.is_open)
        return;
    write_definition(definition, journal_begin);
    journal_end();
    note_change(definition->id);
}

void definition_remove(struct definition *definition) {
    if (!definition_is_durable(definition))
        return;
    if (walk_next == &definition->link)
        walk_next = walk_next->next;
    list_remove(&definition->link);
    definition->kind = 0;
    if (!journal.is_open)
        return;
    buffer_put_number(journal_begin(RECORD_UNDEFINE, 8), definition->id, 8);
    journal_end();
    note_change(next_definition_id);
}

void definitions_rely(void) {
    journal_rely_on(last_change_batch);
}

void definition_rely(const struct definition *definition) {
    if (definition_is_durable(definition) && definition->id >= written_below_id)
        definitions_rely();
}

void definitions_begin_walk(void) {
    walk_next = definitions.next;
    walk_end_id = next_definition_id;
}

struct definition *definitions_walk(void) {
    struct definition *definition = CONTAINER_OF(walk_next, struct definition, link);
    if (walk_next == &definitions || definition->id >= walk_end_id)
        return NULL;
    walk_next = walk_next->next;
    return definition;
}

void definition_write_to_checkpoint(const struct definition *definition) {
    write_definition(definition, checkpoint_record_begin);
    checkpoint_record_end();
}

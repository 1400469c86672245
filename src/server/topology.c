#include "server/topology.h"

#include "base/memory.h"
#include "base/turn.h"
#include "broker/binding.h"
#include "broker/publish.h"

enum { CHANGE_UNITS = 32 };

/* The request's text at `index` without line breaks, which RabbitMQ drops from these names. */
static struct bytes name_at(struct call *call, size_t index) {
    struct bytes text = call->request->texts[index];
    struct bytes name = {call->names[index], 0};
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != '\n' && text.data[i] != '\r')
            call->names[index][name.size++] = text.data[i];
    }
    turn_spend(CHANGE_UNITS);
    return name;
}

bool handle_exchange_declare(struct call *call) {
    const struct method *request = call->request;
    struct exchange_declaration declaration = {
        .name = name_at(call, 0),
        .type = request->texts[1],
        .durable = request->flags & DECLARE_DURABLE,
        .auto_delete = request->flags & EXCHANGE_DECLARE_AUTO_DELETE,
        .internal = request->flags & EXCHANGE_DECLARE_INTERNAL,
        .arguments = request->table,
    };
    if (request->flags & DECLARE_PASSIVE)
        return exchange_check_exists(call->client, declaration.name, call->error);
    return exchange_declare(call->client, &declaration, call->error);
}

bool handle_exchange_delete(struct call *call) {
    return exchange_delete(call->client, name_at(call, 0), call->request->flags & DELETE_IF_UNUSED,
                           call->error);
}

static struct binding_declaration binding_in(struct call *call, enum destination_kind kind) {
    return (struct binding_declaration){
        .kind = kind,
        .destination = name_at(call, 0),
        .source = name_at(call, 1),
        .key = call->request->texts[2],
        .arguments = call->request->table,
    };
}

bool handle_exchange_binding(struct call *call) {
    struct binding_declaration binding = binding_in(call, DESTINATION_EXCHANGE);
    return call->request->id == EXCHANGE_BIND ? binding_add(call->client, &binding, call->error)
                                              : binding_remove(call->client, &binding, call->error);
}

static bool read_queue_binding(struct call *call, struct binding_declaration *binding) {
    *binding = binding_in(call, DESTINATION_QUEUE);
    if (binding->destination.size == 0 && binding->key.size == 0)
        binding->key = call->channel->last_queue;
    return channel_expand_queue_name(call->channel, &binding->destination, call->error);
}

bool handle_queue_bind(struct call *call) {
    struct binding_declaration binding;
    return read_queue_binding(call, &binding) && binding_add(call->client, &binding, call->error);
}

bool handle_queue_unbind(struct call *call) {
    struct binding_declaration binding;
    return read_queue_binding(call, &binding) &&
           binding_remove(call->client, &binding, call->error);
}

static bool answer_declaration(struct call *call, struct bytes name, int64_t messages,
                               uint32_t consumers) {
    memory_free_bytes(call->channel->last_queue);
    call->channel->last_queue = memory_copy_bytes(name);
    call->answer.texts[0] = name;
    call->answer.numbers[0] = count_on_wire(messages);
    call->answer.numbers[1] = consumers;
    return true;
}

bool handle_queue_declare(struct call *call) {
    const struct method *request = call->request;
    struct queue_declaration declaration = {
        .name = name_at(call, 0),
        .durable = request->flags & DECLARE_DURABLE,
        .exclusive = request->flags & QUEUE_DECLARE_EXCLUSIVE,
        .auto_delete = request->flags & QUEUE_DECLARE_AUTO_DELETE,
        .arguments = request->table,
    };
    /* Clients that declare whatever they consume from, or reply to, do so for
     * direct reply-to too. */
    if (bytes_equal(declaration.name, BYTES(REPLY_TO_NAME)))
        return answer_declaration(call, declaration.name, 0, 1);
    bool passive = request->flags & DECLARE_PASSIVE ||
                   bytes_start_with(declaration.name, BYTES(REPLY_TO_NAME "."));
    const struct queue *queue = passive ? queue_inspect(call->client, declaration.name, call->error)
                                        : queue_declare(call->client, &declaration, call->error);
    return queue &&
           answer_declaration(call, queue_name(queue), queue->ready_count, queue->consumer_count);
}

bool handle_queue_purge(struct call *call) {
    struct bytes name = call->request->texts[0];
    int64_t count;
    if (!channel_expand_queue_name(call->channel, &name, call->error) ||
        !queue_purge(call->client, name, &count, call->error))
        return false;
    call->answer.numbers[0] = count_on_wire(count);
    return true;
}

bool handle_queue_delete(struct call *call) {
    struct bytes name = name_at(call, 0);
    uint8_t flags = call->request->flags;
    int64_t count;
    if (!channel_expand_queue_name(call->channel, &name, call->error) ||
        !queue_delete(call->client, name, flags & DELETE_IF_UNUSED, flags & DELETE_IF_EMPTY, &count,
                      call->error))
        return false;
    call->answer.numbers[0] = count_on_wire(count);
    return true;
}

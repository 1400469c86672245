#include "broker/death.h"

#include "amqp/table.h"

const char *const death_reason_names[] = {"rejected", "expired", "maxlen", "delivery_limit"};

enum { USUAL_RECORD_BYTES = 500 };

struct death {
    const struct message *message;
    struct bytes queue;
    struct bytes reason;
};

/* The records of earlier deaths, newest first. What a client put there does not count. */
static struct bytes history_of(const struct message *message) {
    struct field history;
    bool has_history = message->flags & MESSAGE_HAS_DIED &&
                       table_find(message_headers(message), BYTES("x-death"), &history);
    return has_history && history.type == FIELD_ARRAY ? history.value : BYTES("");
}

static bool record_says(struct field record, struct bytes name, struct bytes text) {
    struct field field;
    return record.type == FIELD_TABLE && table_find(record.value, name, &field) &&
           bytes_equal(field.value, text);
}

static bool is_same_death(struct field record, const struct death *death) {
    return record_says(record, BYTES("queue"), death->queue) &&
           record_says(record, BYTES("reason"), death->reason);
}

static void put_routing_keys(struct buffer *out, const struct message *message) {
    size_t begun = table_begin(out, BYTES("routing-keys"), FIELD_ARRAY);
    array_put(out, (struct field){FIELD_STRING, message_routing_key(message)});
    struct field copies;
    if (message->flags & MESSAGE_HAS_COPIES &&
        table_find(message_headers(message), BYTES("CC"), &copies)) {
        for (struct field key; array_next(&copies.value, &key);) {
            if (key.type == FIELD_STRING)
                array_put(out, key);
        }
    }
    buffer_end_long(out, begun);
}

/* A death for the same reason in the same queue only counts up. */
static void put_record(struct buffer *out, const struct death *death,
                       const struct properties *properties) {
    struct bytes history = history_of(death->message);
    for (struct field record, count; array_next(&history, &record);) {
        if (is_same_death(record, death) && table_find(record.value, BYTES("count"), &count)) {
            table_put_number(out, BYTES("count"), FIELD_INT64, load_number(count.value) + 1);
            table_put_except(out, record.value, &BYTES("count"), 1);
            return;
        }
    }
    table_put_number(out, BYTES("count"), FIELD_INT64, 1);
    table_put_text(out, BYTES("reason"), death->reason);
    table_put_text(out, BYTES("queue"), death->queue);
    table_put_number(out, BYTES("time"), FIELD_TIMESTAMP, (uint64_t)clock_wall_ms / 1000);
    table_put_text(out, BYTES("exchange"), message_exchange(death->message));
    put_routing_keys(out, death->message);
    if (properties_have(properties, PROPERTY_EXPIRATION))
        table_put_text(out, BYTES("original-expiration"), properties->values[PROPERTY_EXPIRATION]);
}

static void put_history(struct buffer *out, const struct death *death,
                        const struct properties *properties) {
    size_t history_begun = table_begin(out, BYTES("x-death"), FIELD_ARRAY);
    buffer_put_number(out, FIELD_TABLE, 1);
    size_t record_begun = buffer_begin_long(out);
    put_record(out, death, properties);
    buffer_end_long(out, record_begun);
    struct bytes history = history_of(death->message);
    for (struct field record; array_next(&history, &record);) {
        if (!is_same_death(record, death))
            array_put(out, record);
    }
    buffer_end_long(out, history_begun);
}

static void put_headers(struct buffer *out, const struct death *death,
                        const struct properties *properties) {
    const struct bytes summary_values[] = {death->reason, death->queue,
                                           message_exchange(death->message)};
    struct bytes replaced[7] = {
        BYTES("x-last-death-reason"),   BYTES("x-last-death-queue"),
        BYTES("x-last-death-exchange"), BYTES("x-first-death-reason"),
        BYTES("x-first-death-queue"),   BYTES("x-first-death-exchange"),
    };
    size_t summaries = death->message->flags & MESSAGE_HAS_DIED ? 3 : 6;
    replaced[summaries] = BYTES("x-death");
    table_put_except(out, message_headers(death->message), replaced, summaries + 1);
    put_history(out, death, properties);
    for (size_t i = 0; i < summaries; i++)
        table_put_text(out, replaced[i], summary_values[i % COUNT_OF(summary_values)]);
}

struct message *death_record(const struct message *message, const struct queue *queue,
                             enum death_reason reason) {
    const struct queue_options *options = &queue->options;
    struct death death = {message, queue_name(queue), bytes_of(death_reason_names[reason])};
    bool keeps_keys = !options->dead_letter_routing_key.data;
    struct buffer route = {0};
    struct buffer headers = {0};
    struct buffer encoded = {0};

    buffer_put_short(&route, options->dead_letter_exchange);
    buffer_put_short(&route,
                     keeps_keys ? message_routing_key(message) : options->dead_letter_routing_key);
    struct envelope envelope = {.route = buffer_bytes(&route), .flags = MESSAGE_HAS_DIED};
    if (keeps_keys) {
        envelope.hidden_keys = message_hidden_copies(message);
        envelope.flags |= message->flags & MESSAGE_HAS_COPIES;
    }

    struct properties properties;
    message_parse_properties(message, &properties);
    buffer_grow(&headers, message->properties_size + USUAL_RECORD_BYTES);
    put_headers(&headers, &death, &properties);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    properties_unset(&properties, PROPERTY_EXPIRATION);
    buffer_grow(&encoded, message->properties_size + headers.size + sizeof(uint32_t));
    envelope_encode_properties(&envelope, &properties, &encoded);

    struct message *letter = message_create(&envelope, message->body_size);
    store_bytes((uint8_t *)message_body(letter).data, message_body(message));
    buffer_free(&route);
    buffer_free(&headers);
    buffer_free(&encoded);
    return letter;
}

bool death_is_cycle(const struct message *message, const struct queue *target) {
    struct bytes history = history_of(message);
    for (struct field record; array_next(&history, &record);) {
        if (record_says(record, BYTES("reason"), bytes_of(death_reason_names[DEATH_REJECTED])))
            return false;
        if (record_says(record, BYTES("queue"), queue_name(target)))
            return true;
    }
    return false;
}

/* The headers exchange against a matcher that tries every binding, while bindings come and go. */
#include "amqp/table.h"
#include "routing.h"

enum { PAIRS_MAX = 8, RULES = 2 * QUEUE_COUNT, MEANS_ANY = 0 };

static const char *const names[] = {"a", "b", "c", "", "x", "x-a", "x-matches"};

/* Values with the same number as their meaning are equal. */
static const struct value {
    int meaning;
    uint8_t type;
    const char *data;
    size_t size;
} values[] = {
    {MEANS_ANY, 'V', "", 0},
    {1, 'S', "1", 1},
    {1, 'x', "1", 1},
    {2, 'S', "", 0},
    {3, 'b', "\1", 1},
    {3, 'I', "\0\0\0\1", 4},
    {4, 'S', "l\0\0\0\0\0\0\0\1", 9}, /* the canonical form of that integer, as a text */
    {5, 't', "\1", 1},
    {6, 'F', "\1pV\1qb\1", 7},
    {6, 'F', "\1qB\1\1pV", 7},
};

static const struct mode {
    const char *name;
    bool any;
    bool with_x;
} modes[] = {
    {NULL, false, false},        {"all", false, false},      {"any", true, false},
    {"all-with-x", false, true}, {"any-with-x", true, true},
};

/* A name may repeat. */
struct pairs {
    size_t count;
    const char *names[PAIRS_MAX];
    const struct value *values[PAIRS_MAX];
};

struct rule {
    struct pairs pairs;
    const struct mode *mode;
    bool bound;
};

static struct pairs any_pairs(size_t count_max) {
    struct pairs pairs = {.count = any_below(count_max + 1)};
    for (size_t i = 0; i < pairs.count; i++) {
        pairs.names[i] = ANY_OF(names);
        pairs.values[i] = &ANY_OF(values);
    }
    return pairs;
}

static struct buffer table_of(const struct pairs *pairs) {
    struct buffer table = {0};
    for (size_t i = 0; i < pairs->count; i++) {
        const struct value *value = pairs->values[i];
        struct field field = {value->type, {(const uint8_t *)value->data, value->size}};
        table_put(&table, bytes_of(pairs->names[i]), field);
    }
    return table;
}

static bool holds(const struct pairs *headers, const char *name, int meaning) {
    for (size_t i = 0; i < headers->count; i++) {
        if (strcmp(headers->names[i], name) == 0)
            return meaning == MEANS_ANY || meaning == headers->values[i]->meaning;
    }
    return false;
}

static bool matches(const struct rule *rule, const struct pairs *headers) {
    size_t asked = 0;
    size_t held = 0;
    for (size_t i = 0; i < rule->pairs.count; i++) {
        if (!rule->mode->with_x && strncmp(rule->pairs.names[i], "x-", 2) == 0)
            continue;
        asked++;
        held += holds(headers, rule->pairs.names[i], rule->pairs.values[i]->meaning);
    }
    return rule->mode->any ? held > 0 : held == asked;
}

/* Its number is the binding's key, which keeps equal rules apart and plays no part in routing. */
static void set_rule_bound(struct rule *rules, uint8_t number, bool bound) {
    struct rule *rule = &rules[number];
    struct buffer arguments = table_of(&rule->pairs);
    if (rule->mode->name)
        table_put_text(&arguments, BYTES("x-match"), bytes_of(rule->mode->name));
    set_bound("amq.headers", number % QUEUE_COUNT, (struct bytes){&number, 1},
              buffer_bytes(&arguments), bound);
    rule->bound = bound;
    buffer_free(&arguments);
}

static void check_any_message(const struct rule *rules) {
    struct pairs headers = any_pairs(PAIRS_MAX);
    struct buffer table = table_of(&headers);
    uint64_t expected = 0;
    for (size_t i = 0; i < RULES; i++) {
        if (rules[i].bound && matches(&rules[i], &headers))
            expected |= queue_bit(i % QUEUE_COUNT);
    }
    assert_int_equal(queues_reached("amq.headers", BYTES("key"), buffer_bytes(&table)), expected);
    buffer_free(&table);
}

static void churn(size_t percent_bound) {
    struct rule rules[RULES];
    for (size_t i = 0; i < RULES; i++)
        rules[i] = (struct rule){any_pairs(3), &ANY_OF(modes), false};
    for (size_t step = 0; step < 500; step++) {
        set_rule_bound(rules, (uint8_t)any_below(RULES), any_below(100) < percent_bound);
        while (!one_in(5))
            check_any_message(rules);
    }
    for (size_t i = 0; i < RULES; i++)
        set_rule_bound(rules, (uint8_t)i, false);
}

static void agrees_with_the_naive_matcher(UNUSED void **state) {
    for (size_t percent_bound = 5; percent_bound <= 100; percent_bound += 5)
        churn(percent_bound);
}

int main(void) {
    const struct CMUnitTest tests[] = {ROUTING_TEST(agrees_with_the_naive_matcher)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

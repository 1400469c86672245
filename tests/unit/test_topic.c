/* The topic exchange against a backtracking matcher, while bindings come and go. */
#include "base/turn.h"
#include "routing.h"

enum { WORDS_MAX = 6, PATTERNS = 3 * QUEUE_COUNT, KEY_MAX = 255, WILDCARDS = 6 };

/* Two exchanges, since they share one memo. */
static const char *const exchanges[] = {"amq.topic", "amq.rabbitmq.trace"};

/* Two of the long word make a key that is too long for the memo. Wildcards come last. */
static const char *const vocabulary[] = {
    "a", "a", "a", "b", "b", "",  "a*", "##", "a-word-that-is-as-long-as-39-characters",
    "*", "*", "*", "#", "#", "#",
};

struct phrase {
    const char *words[WORDS_MAX + 1]; /* up to a NULL */
    char text[KEY_MAX + 1];
};

struct pattern {
    struct phrase phrase;
    const char *exchange;
    size_t queue;
    bool bound;
};

static void choose_phrase(struct phrase *phrase, size_t choices) {
    *phrase = (struct phrase){0};
    char *end = phrase->text;
    for (size_t i = 0, count = any_below(WORDS_MAX + 1); i < count; i++) {
        phrase->words[i] = vocabulary[any_below(choices)];
        end = stpcpy(stpcpy(end, i > 0 ? "." : ""), phrase->words[i]);
    }
    if (end == phrase->text)
        phrase->words[0] = NULL; /* the empty key has no words, rather than an empty one */
}

static bool matches(const char *const *pattern, const char *const *key) {
    if (!*pattern)
        return !*key;
    if (strcmp(*pattern, "#") == 0)
        return matches(pattern + 1, key) || (*key && matches(pattern, key + 1));
    return *key && (strcmp(*pattern, "*") == 0 || strcmp(*pattern, *key) == 0) &&
           matches(pattern + 1, key + 1);
}

static void set_pattern_bound(struct pattern *patterns, const struct pattern *changed, bool bound) {
    set_bound(changed->exchange, changed->queue, bytes_of(changed->phrase.text), BYTES(""), bound);
    for (struct pattern *each = patterns; each < patterns + PATTERNS; each++) {
        if (each->exchange == changed->exchange && each->queue == changed->queue &&
            strcmp(each->phrase.text, changed->phrase.text) == 0)
            each->bound = bound;
    }
}

static void check_key(const struct pattern *patterns, const struct phrase *key) {
    const char *exchange = ANY_OF(exchanges);
    uint64_t expected = 0;
    for (const struct pattern *each = patterns; each < patterns + PATTERNS; each++) {
        if (each->bound && each->exchange == exchange && matches(each->phrase.words, key->words))
            expected |= queue_bit(each->queue);
    }
    assert_int_equal(queues_reached(exchange, bytes_of(key->text), BYTES("")), expected);
}

/* Few keys, so that each is routed again both before and after a change. */
static void churn(size_t percent_bound) {
    static struct pattern patterns[PATTERNS];
    struct phrase keys[8];
    size_t memory_before = memory_used;
    for (size_t i = 0; i < PATTERNS; i++) {
        patterns[i] = (struct pattern){.exchange = ANY_OF(exchanges), .queue = i % QUEUE_COUNT};
        choose_phrase(&patterns[i].phrase, COUNT_OF(vocabulary));
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        choose_phrase(&keys[i], COUNT_OF(vocabulary) - (one_in(4) ? 0 : WILDCARDS));
    for (size_t step = 0; step < 400; step++) {
        set_pattern_bound(patterns, &ANY_OF(patterns), any_below(100) < percent_bound);
        while (!one_in(8))
            check_key(patterns, &ANY_OF(keys));
    }
    for (size_t i = 0; i < PATTERNS; i++)
        set_pattern_bound(patterns, &patterns[i], false);
    assert_in_range(memory_used, memory_before, memory_before + 4 * KIB); /* only work space */
}

static void agrees_with_the_naive_matcher(UNUSED void **state) {
    for (size_t percent_bound = 5; percent_bound <= 100; percent_bound += 5)
        churn(percent_bound);
}

/* `start` and then `unit` as often as it says. Lasts until the next call. */
static struct bytes repeated(const char *start, const char *unit, size_t count) {
    static char text[KEY_MAX + 1];
    char *end = stpcpy(text, start);
    while (count-- > 0)
        end = stpcpy(end, unit);
    return bytes_of(text);
}

static void any_number_of_matches_and_length_of_key_routes_the_same_twice(UNUSED void **state) {
    uint64_t expected = 0;
    for (size_t queue = 0; queue < 12; queue++) {
        set_bound("amq.topic", queue, repeated("*", ".#", queue), BYTES(""), true);
        expected |= queue_bit(queue);
        for (size_t size = 1; size <= KEY_MAX; size++) {
            struct bytes key = repeated("", "k", size);
            assert_int_equal(queues_reached("amq.topic", key, BYTES("")), expected);
            assert_int_equal(queues_reached("amq.topic", key, BYTES("")), expected);
        }
    }
}

/* Backtracking would not end on these. */
static void runs_of_wildcards_cost_at_most_words_times_nodes(UNUSED void **state) {
    enum { KEY_WORDS_MAX = 128, NODES_MAX = 4 * KEY_WORDS_MAX };
    set_bound("amq.topic", 0, repeated("#", ".#", 127), BYTES(""), true);
    set_bound("amq.topic", 1, repeated("#", ".a.#", 63), BYTES(""), true);
    set_bound("amq.topic", 2, repeated("*", ".#.*", 63), BYTES(""), true);
    set_bound("amq.topic", 3, BYTES("#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.b"), BYTES(""), true);
    for (size_t words = 1; words <= KEY_WORDS_MAX; words++) {
        uint64_t expected =
            queue_bit(0) | (words >= 63 ? queue_bit(1) : 0) | (words >= 64 ? queue_bit(2) : 0);
        struct bytes key = repeated("a", ".a", words - 1);
        turn_begin_share();
        assert_int_equal(queues_reached("amq.topic", key, BYTES("")), expected);
        assert_in_range(TURN_SHARE_UNITS - turn_units_left, 1, words * NODES_MAX);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ROUTING_TEST(agrees_with_the_naive_matcher),
        ROUTING_TEST(any_number_of_matches_and_length_of_key_routes_the_same_twice),
        ROUTING_TEST(runs_of_wildcards_cost_at_most_words_times_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

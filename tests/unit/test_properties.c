/* amqp/properties against the list of fields in the specification of class basic. */
#include "amqp/properties.h"
#include "support.h"

/* s: a short string; t: a table; 1, 8: a number of that many bytes. */
static const char kinds[] = "sst11ssss8ssss";

enum { UNUSED_FLAGS = 3 };

static struct buffer encode_any(uint16_t flags, struct properties *chosen) {
    struct buffer wire = {0};
    *chosen = (struct properties){.flags = flags};
    buffer_put_number(&wire, flags, 2);
    for (size_t i = 0; kinds[i]; i++) {
        if (!(flags >> (15 - i) & 1))
            continue;
        bool sized = kinds[i] == 's' || kinds[i] == 't';
        chosen->values[i] = any_bytes(sized ? any_size(8) : (size_t)(kinds[i] - '0'));
        if (sized)
            buffer_put_number(&wire, chosen->values[i].size, kinds[i] == 's' ? 1 : 4);
        buffer_put(&wire, chosen->values[i]);
    }
    return wire;
}

static void every_set_of_properties_is_read_and_written_back(UNUSED void **state) {
    for (size_t flags = 0; flags <= UINT16_MAX; flags += UNUSED_FLAGS + 1) {
        struct properties chosen;
        struct properties parsed = {0};
        struct buffer wire = encode_any((uint16_t)flags, &chosen);
        struct buffer written = {0};
        assert_true(properties_parse(buffer_bytes(&wire), &parsed));
        assert_int_equal(parsed.flags, flags);
        for (size_t i = 0; i < PROPERTY_COUNT; i++)
            assert_bytes_equal(parsed.values[i], chosen.values[i]);
        properties_put(&written, &parsed);
        assert_bytes_equal(buffer_bytes(&written), buffer_bytes(&wire));
        buffer_free(&written);
        buffer_free(&wire);
    }
}

static void too_few_bytes_too_many_and_unknown_flags_are_refused(UNUSED void **state) {
    for (size_t round = 0; round < 1000; round++) {
        struct properties properties;
        struct buffer wire = encode_any((uint16_t)(any_size(14) << 2), &properties);
        size_t whole_size = wire.size;
        buffer_put(&wire, any_bytes(2));
        for (size_t size = 0; size <= wire.size; size++) {
            struct bytes cut = copy_start(buffer_bytes(&wire), size);
            assert_int_equal(properties_parse(cut, &properties), size == whole_size);
            memory_free_bytes(cut);
        }
        wire.data[1] |= 1 + any_below(UNUSED_FLAGS);
        assert_false(properties_parse((struct bytes){wire.data, whole_size}, &properties));
        buffer_free(&wire);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(every_set_of_properties_is_read_and_written_back),
        SEEDED_TEST(too_few_bytes_too_many_and_unknown_flags_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

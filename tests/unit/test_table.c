/* amqp/table against an encoder that knows the widths of the types for itself. */
#include "amqp/table.h"
#include "support.h"

enum { SIZED = -1, ENTRIES_MAX = 6, ROUNDS = 500 };

static const struct type {
    uint8_t tag;
    int width;
} types[] = {
    {'t', 1}, {'b', 1},     {'B', 1},     {'s', 2},     {'u', 2},     {'I', 4},
    {'i', 4}, {'l', 8},     {'f', 4},     {'d', 8},     {'D', 5},     {'T', 8},
    {'V', 0}, {'S', SIZED}, {'x', SIZED}, {'A', SIZED}, {'F', SIZED},
};

/* Appends any field, and returns where its value starts. */
static size_t put_any_field(struct buffer *out, size_t depth) {
    struct type type = ANY_OF(types);
    buffer_put_number(out, type.tag, 1);
    if (type.width != SIZED) {
        buffer_put(out, any_bytes((size_t)type.width));
        return out->size - (size_t)type.width;
    }
    size_t begun = buffer_begin_long(out);
    if (type.tag == 'S' || type.tag == 'x')
        buffer_put(out, any_bytes(any_size(6)));
    while ((type.tag == 'A' || type.tag == 'F') && depth < 4 && !one_in(4)) {
        if (type.tag == 'F')
            buffer_put_short(out, any_bytes(any_size(3)));
        put_any_field(out, depth + 1);
    }
    buffer_end_long(out, begun);
    return begun;
}

/* Entries have distinct names, and lie from one start to the next. */
struct sample {
    struct buffer encoded;
    size_t starts[ENTRIES_MAX + 1];
    size_t value_starts[ENTRIES_MAX];
    struct bytes names[ENTRIES_MAX];
};

static struct sample any_sample(void) {
    struct sample sample = {0};
    for (size_t i = 0; i < ENTRIES_MAX; i++) {
        sample.names[i] = any_bytes(one_in(50) ? UINT8_MAX - i : i);
        buffer_put_short(&sample.encoded, sample.names[i]);
        sample.value_starts[i] = put_any_field(&sample.encoded, 0);
        sample.starts[i + 1] = sample.encoded.size;
    }
    return sample;
}

static struct bytes part_of(const struct sample *sample, size_t start, size_t end) {
    return (struct bytes){sample->encoded.data + start, end - start};
}

static void entries_are_found_and_written_back(UNUSED void **state) {
    for (size_t round = 0; round < ROUNDS; round++) {
        struct sample sample = any_sample();
        struct bytes table = buffer_bytes(&sample.encoded);
        struct buffer written = {0};
        struct field field;
        assert_true(table_validate(table));
        assert_false(table_find(table, BYTES("no such name"), &field));
        for (size_t i = 0; i < ENTRIES_MAX; i++) {
            assert_true(table_find(table, sample.names[i], &field));
            assert_bytes_equal(field.value,
                               part_of(&sample, sample.value_starts[i], sample.starts[i + 1]));
            table_put(&written, sample.names[i], field);
        }
        assert_bytes_equal(buffer_bytes(&written), table);

        size_t count = any_below(ENTRIES_MAX + 1);
        written.size = 0;
        table_put_except(&written, table, sample.names, count);
        assert_bytes_equal(buffer_bytes(&written), bytes_skip(table, sample.starts[count]));
        buffer_free(&written);
        buffer_free(&sample.encoded);
    }
}

static void a_cut_table_is_valid_only_between_entries(UNUSED void **state) {
    for (size_t round = 0; round < ROUNDS; round++) {
        struct sample sample = any_sample();
        for (size_t size = 0, entry = 0; size <= sample.encoded.size; size++) {
            struct bytes cut = copy_start(buffer_bytes(&sample.encoded), size);
            bool between = size == sample.starts[entry];
            assert_int_equal(table_validate(cut), between);
            entry += between;
            memory_free_bytes(cut);
        }
        buffer_free(&sample.encoded);
    }
}

static void damage_is_found_inside_and_in_type_tags(UNUSED void **state) {
    assert_false(field_validate((struct field){FIELD_ARRAY, BYTES("I\0\0\0")}));
    assert_false(table_validate(BYTES("\1aF\0\0\0\3\1bt\1cV")));
    assert_false(table_validate(BYTES("\1aS\xFF\xFF\xFF\xFF")));
    for (size_t tag = 0; tag <= UINT8_MAX; tag++) {
        uint8_t wire[9] = {(uint8_t)tag};
        bool known = tag == 'L';
        for (size_t i = 0; i < COUNT_OF(types); i++)
            known |= types[i].tag == tag;
        assert_int_equal(array_next(&(struct bytes){wire, sizeof wire}, &(struct field){0}), known);
    }
}

static void validation_replaces_the_alias_of_int64(UNUSED void **state) {
    uint8_t wire[] = "\1xA\0\0\0\x09LLLLLLLLL";
    struct bytes table = {wire, sizeof wire - 1};
    assert_true(table_validate(table));
    assert_bytes_equal(table, BYTES("\1xA\0\0\0\x09lLLLLLLLL"));
}

/* Nests tables and arrays at random, until the table at the top has this many levels. */
static void put_levels(struct buffer *out, enum field_type within, size_t levels) {
    if (levels == 1)
        return;
    enum field_type type = one_in(2) ? FIELD_TABLE : FIELD_ARRAY;
    if (within == FIELD_TABLE)
        buffer_put_short(out, BYTES("inner"));
    buffer_put_number(out, type, 1);
    size_t begun = buffer_begin_long(out);
    put_levels(out, type, levels - 1);
    buffer_end_long(out, begun);
}

static void nesting_is_limited(UNUSED void **state) {
    for (size_t levels = 2; levels < 2 * TABLE_DEPTH_MAX; levels++) {
        struct buffer table = {0};
        struct field field;
        put_levels(&table, FIELD_TABLE, levels);
        assert_int_equal(table_validate(buffer_bytes(&table)), levels <= TABLE_DEPTH_MAX);
        assert_true(table_find(buffer_bytes(&table), BYTES("inner"), &field));
        assert_int_equal(field_validate(field), levels <= TABLE_DEPTH_MAX);
        buffer_free(&table);
    }
}

static void integers_keep_their_sign(UNUSED void **state) {
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t bits = any_number();
        const struct {
            uint8_t type;
            int64_t value;
        } cases[] = {
            {'b', (int8_t)bits},   {'B', (uint8_t)bits}, {'s', (int16_t)bits},
            {'u', (uint16_t)bits}, {'I', (int32_t)bits}, {'i', (uint32_t)bits},
            {'l', (int64_t)bits},
        };
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            struct buffer table = {0};
            struct field field;
            int64_t value = 0;
            table_put_number(&table, BYTES("n"), cases[i].type, bits);
            assert_true(table_find(buffer_bytes(&table), BYTES("n"), &field));
            assert_true(field_to_integer(field, &value));
            assert_int_equal(value, cases[i].value);
            buffer_free(&table);
        }
    }
}

static bool same_canonical_form(struct field a, struct field b) {
    struct buffer forms[2] = {0};
    field_put_canonical(&forms[0], a);
    field_put_canonical(&forms[1], b);
    bool same = same_bytes(buffer_bytes(&forms[0]), buffer_bytes(&forms[1]));
    buffer_free(&forms[0]);
    buffer_free(&forms[1]);
    return same;
}

static void only_equal_values_have_one_canonical_form(UNUSED void **state) {
    const struct field pairs[][2] = {
        {{'b', BYTES("\xFF")}, {'I', BYTES("\xFF\xFF\xFF\xFF")}},
        {{'B', BYTES("\xFF")}, {'s', BYTES("\0\xFF")}},
        {{'u', BYTES("\0\1")}, {'l', BYTES("\0\0\0\0\0\0\0\1")}},
        {{'T', BYTES("\0\0\0\0\0\0\0\1")}, {'T', BYTES("\0\0\0\0\0\0\0\1")}},
        {{'f', BYTES("\x3F\x80\0\0")}, {'d', BYTES("\x3F\xF0\0\0\0\0\0\0")}},
        {{'t', BYTES("\1")}, {'t', BYTES("\7")}},
        {{'S', BYTES("\1")}, {'x', BYTES("\1")}},
        {{'A', BYTES("b\1b\2")}, {'A', BYTES("B\1s\0\2")}},
        {{'A', BYTES("b\2b\1")}, {'A', BYTES("u\0\2B\1")}},
        {{'F', BYTES("\1xb\1\1yV")}, {'F', BYTES("\1yV\1xs\0\1")}},
        /* Of two entries of one name the first counts, so their order matters. */
        {{'F', BYTES("\1xb\1\1xV")}, {'F', BYTES("\1xB\1\1xV")}},
        {{'F', BYTES("\1xV\1xb\1")}, {'F', BYTES("\1xV\1xB\1")}},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        for (size_t j = 0; j < COUNT_OF(pairs); j++)
            assert_int_equal(same_canonical_form(pairs[i][0], pairs[j][1]), i == j);
    }
}

static void the_canonical_form_ignores_order_and_is_its_own(UNUSED void **state) {
    for (size_t round = 0; round < ROUNDS; round++) {
        struct sample sample = any_sample();
        struct field table = {FIELD_TABLE, buffer_bytes(&sample.encoded)};
        struct buffer other = {0};
        size_t middle = ANY_OF(sample.starts);
        buffer_put(&other, part_of(&sample, middle, table.value.size));
        buffer_put(&other, part_of(&sample, 0, middle));
        assert_true(same_canonical_form(table, (struct field){FIELD_TABLE, buffer_bytes(&other)}));

        other.size = 0;
        table_put_canonical(&other, table.value);
        assert_true(table_validate(buffer_bytes(&other)));
        assert_true(same_canonical_form(table, (struct field){FIELD_TABLE, buffer_bytes(&other)}));
        buffer_free(&other);
        buffer_free(&sample.encoded);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED_TEST(entries_are_found_and_written_back),
        SEEDED_TEST(a_cut_table_is_valid_only_between_entries),
        SEEDED_TEST(damage_is_found_inside_and_in_type_tags),
        SEEDED_TEST(validation_replaces_the_alias_of_int64),
        SEEDED_TEST(nesting_is_limited),
        SEEDED_TEST(integers_keep_their_sign),
        SEEDED_TEST(only_equal_values_have_one_canonical_form),
        SEEDED_TEST(the_canonical_form_ignores_order_and_is_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

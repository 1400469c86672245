#include "config/syntax.h"

/* Usual causes, which libyaml describes in terms of tokens and often notices a line late. */
static const struct {
    const char *sign;
    const char *advice;
} causes[] = {
    {"\t", "has a tab: indent with spaces"},
    {"\xC2\xA0", "has a no-break space: use a plain one"},
    {"```", "has a Markdown fence: remove it"},
    {" [::", "has an IPv6 address: put it in quotes"},
};

static struct bytes line_at(struct bytes source, size_t number) {
    for (size_t line = 1;; line++) {
        const uint8_t *end = memchr(source.data, '\n', source.size);
        size_t size = end ? (size_t)(end - source.data) : source.size;
        if (line == number || !end)
            return (struct bytes){source.data, line == number ? size : 0};
        source = bytes_skip(source, size + 1);
    }
}

static bool advise(struct bytes source, size_t line, char *note, size_t note_size) {
    struct bytes text = line_at(source, line);
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (memmem(text.data, text.size, causes[i].sign, strlen(causes[i].sign)))
            return snprintf(note, note_size, "; line %zu %s", line, causes[i].advice) > 0;
    return false;
}

void syntax_complain(const struct document *document, const yaml_parser_t *parser,
                     struct bytes source) {
    const char *problem = parser->problem ? parser->problem : "out of memory";
    size_t line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) { /* has an offset in place of a line */
        for (size_t at = 0; at < parser->problem_offset && at < source.size; at++)
            line += source.data[at] == '\n';
        document_complain(document, line, "%s; save the file as plain UTF-8", problem);
        return;
    }
    char note[128] = "";
    bool advised =
        advise(source, line, note, sizeof note) || advise(source, line - 1, note, sizeof note);
    if (!advised && parser->context)
        (void)snprintf(note, sizeof note, ", %s from line %zu", parser->context,
                       parser->context_mark.line + 1);
    document_complain(document, line, "not valid YAML: %s%s", problem, note);
}

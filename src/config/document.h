/* A YAML file as a tree, typed by the core schema.
 *
 * An alias is the very node that it names. With aliases written out, the tree still has at most
 * DOCUMENT_DEPTH_MAX levels and a bounded size, so it may be walked freely. The keys of a mapping
 * are scalars. */
#pragma once

#include "base/bytes.h"
#include "base/vector.h"
#include "config/problems.h"

enum { DOCUMENT_DEPTH_MAX = 64 };

enum node_kind {
    NODE_NULL,
    NODE_BOOLEAN,
    NODE_INTEGER,
    NODE_REAL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAPPING,
};

struct node {
    enum node_kind kind;
    size_t line;
    struct bytes text;      /* a scalar as written, with a NUL after it */
    struct vector children; /* of struct node: a list's items, or keys and values in turn */
    size_t height;          /* levels, from this one down */
    size_t expanded_bytes;
};

struct document {
    const char *path;
    struct problems *problems;
    const struct node *root; /* NULL if the file is empty or cannot be understood */
    struct vector nodes;
};

/* Keeps both pointers. The caller frees the document, whatever problems were added. */
void document_load(struct document *document, const char *path, struct problems *problems);
void document_free(struct document *document);

/* Adds a problem that starts with the file and the line. */
#define document_complain(document, line, format, ...) \
    problems_add((document)->problems, "%s:%zu: " format, (document)->path, (line), ##__VA_ARGS__)

static inline bool node_is_scalar(const struct node *node) {
    return node->kind < NODE_LIST;
}

static inline const char *node_text(const struct node *node) {
    return (const char *)node->text.data;
}

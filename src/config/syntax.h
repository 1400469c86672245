/* libyaml's errors, in words that help the author of the file. */
#pragma once

#include <yaml.h>

#include "config/document.h"

/* Adds the error of a parser that has failed on `source` to the document's problems. */
void syntax_complain(const struct document *document, const yaml_parser_t *parser,
                     struct bytes source);

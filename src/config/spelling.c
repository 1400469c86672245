#include "config/spelling.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum { WORD_MAX = 64 };

size_t spelling_distance(const char *a, const char *b) {
    size_t a_size = strnlen(a, WORD_MAX);
    size_t b_size = strnlen(b, WORD_MAX);
    size_t row[WORD_MAX + 1]; /* from the letters of `a` so far to each prefix of `b` */
    for (size_t j = 0; j <= WORD_MAX; j++)
        row[j] = j;
    for (size_t i = 0; i < a_size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_size; j++) {
            size_t changed =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            size_t added_or_dropped = MIN(row[j], row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = MIN(changed, added_or_dropped);
        }
    }
    return row[b_size];
}

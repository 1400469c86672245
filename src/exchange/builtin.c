#include "exchange/builtin.h"

void builtin_types_append(struct vector *types) {
    const struct exchange_type *all[] = {&direct_exchange_type, &fanout_exchange_type,
                                         &topic_exchange_type, &headers_exchange_type};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        vector_push(types, (void *)all[i]);
}

/* What a source would need to prepare its data, found without preparing or holding any of it. */
#ifndef DATA_SOURCES_NEEDS_H
#define DATA_SOURCES_NEEDS_H

#include "data/sources/source.h"

/* The figures are estimates from above. */
struct source_needs {
    uint64_t preparing_bytes;
    uint64_t kept_bytes; /* while the data is open */
    struct shape sample; /* of rank 0 if only preparing tells */
};

ebb_status source_find_needs(const struct source_request *request, struct source_needs *needs,
                             ebb_error *error);

/* Its cases. */
ebb_status chats_find_needs(const struct source_request *request, struct source_needs *needs,
                            ebb_error *error);
ebb_status photos_find_needs(const struct source_request *request, struct source_needs *needs,
                             ebb_error *error);
ebb_status text_find_needs(const struct source_request *request, struct source_needs *needs,
                           ebb_error *error);

/* Adds to `bytes` what opening that tokenizer takes. */
ebb_status text_add_tokenizer_need(const char *path, uint64_t *bytes, ebb_error *error);

#endif

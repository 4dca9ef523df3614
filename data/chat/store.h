/*
 * Tokenized chats in the cache. They lie end to end there, and get their padding as they are read,
 * so one long chat costs the others no storage.
 */
#ifndef DATA_CHAT_STORE_H
#define DATA_CHAT_STORE_H

#include "data/sources/cache.h"

/* The last has each chat's chat_row_key(), which chooses its side of a split. */
enum { CHAT_IDS_SECTION, CHAT_INDEX_SECTION, CHAT_SIDES_SECTION };

/* The high bit of a stored id. */
#define CHAT_ID_IN_ANSWER (UINT32_C(1) << 31)

struct chat_entry {
    uint64_t first; /* of the stored ids */
    uint64_t key;   /* a hash of all its messages */
    uint64_t line;
    uint32_t count;                    /* of its ids */
    uint32_t answer_first, answer_end; /* of its last answer, among those */
    uint32_t has_unread_tools;         /* the template has no place for its tools */
};

/* Opens the cache of the request's path, and fills it if need be. The caller closes it. */
ebb_status chat_cache_open(const struct source_request *request, const char *tokenizer_path,
                           struct cache *cache, ebb_error *error);

static inline uint64_t chat_cache_count(const struct cache *cache)
{
    return cache->sections[CHAT_INDEX_SECTION].bytes / sizeof(struct chat_entry);
}

/* What preparing takes beside the tokenizer, if the largest row takes `row_bytes` to read. */
uint64_t chat_preparing_bytes(uint64_t row_bytes);

enum chat_view { CHAT_VIEW_IDS, CHAT_VIEW_LABELS, CHAT_VIEW_MASK };

/* An array of [chats, length], which outlives the cache. The caller closes it whatever happens. */
ebb_status chat_array_open(const struct source_request *request, const struct cache *cache,
                           const char *tokenizer_path, enum chat_view view, int64_t length,
                           struct array *array, ebb_error *error);

#endif

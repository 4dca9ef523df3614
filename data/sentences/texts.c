/* Each text is stored as its length in 16 bits, and then its bytes. */
#include "data/sentences/texts.h"

#include "base/sizes.h"
#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

#define ELLIPSIS "..."

struct kept_text text_shortened(struct text text, size_t most_bytes)
{
    bool is_cut = text.length > most_bytes;
    size_t length =
        is_cut ? utf8_whole_length(text.bytes, most_bytes - strlen(ELLIPSIS)) : text.length;
    struct kept_text kept;
    snprintf(kept.bytes, sizeof kept.bytes, "%.*s%s", (int)length, text.bytes,
             is_cut ? ELLIPSIS : "");
    return kept;
}

ebb_status texts_append(struct cache_writer *writer, int section, struct text text,
                        ebb_error *error)
{
    struct kept_text kept = text_shortened(text, MAX_KEPT_TEXT_BYTES);
    uint16_t length = (uint16_t)strlen(kept.bytes);
    TRY(cache_append(writer, section, &length, sizeof length, error));
    return cache_append(writer, section, kept.bytes, length, error);
}

ebb_status texts_read(const struct array *texts, uint64_t *offset, struct kept_text *text,
                      ebb_error *error)
{
    uint16_t length;
    TRY(file_read(&texts->file, texts->offset + *offset, &length, sizeof length, error));
    size_t kept = MIN(length, MAX_KEPT_TEXT_BYTES);
    TRY(file_read(&texts->file, texts->offset + *offset + sizeof length, text->bytes, kept, error));
    text->bytes[kept] = 0;
    *offset += sizeof length + length;
    return EBB_OK;
}

#include "data/sources/needs.h"

#include "base/sizes.h"
#include "data/chat/chats.h"
#include "data/photos/photos.h"
#include "data/sentences/sentences.h"
#include "data/table/table.h"
#include "data/text/text.h"

/* The limits on a table's rows, columns and class names bound what it takes, whatever its length.
 */
static const struct source_needs table_needs = {12 * MIB, 4 * MIB};

ebb_status source_find_needs(const struct source_request *request, struct source_needs *needs,
                             ebb_error *error)
{
    const struct source *source = source_of(request);
    *needs = source == &table_source ? table_needs : (struct source_needs){0};
    if (source == &chats_source)
        return chats_find_needs(request, needs, error);
    if (source == &photos_source)
        return photos_find_needs(request, needs, error);
    if (source == &text_source || source == &token_file_source)
        return text_find_needs(request, needs, error);
    if (source == &sentence_source) {
        TRY(text_find_needs(request, needs, error));
        needs->preparing_bytes += SENTENCE_READING_BYTES;
    }
    return EBB_OK;
}

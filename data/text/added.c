/* The step that takes added tokens out of the text: the leftmost first, and there the longest. */
#include "data/text/steps.h"

#include <string.h>

ebb_status added_tokens_put(struct added_tokens *added, struct text token, uint64_t entry,
                            ebb_error *error)
{
    added->is_first_byte[(uint8_t)token.bytes[0]] = true;
    added->has_strip |= (entry & (STRIPS_LEFT | STRIPS_RIGHT)) != 0;
    added->has_leading_space |= text_trimmed_left(token).length < token.length;
    if (!table_put(&added->tokens, fingerprint(token.bytes, token.length, 0), entry))
        return fail_memory(error);

    size_t place = 0, count = added->lengths.count;
    while (place < count && added->lengths.items[place] > token.length)
        place++;
    if (place < count && added->lengths.items[place] == token.length)
        return EBB_OK;
    if (!vector_push(&added->lengths, 0))
        return fail_memory(error);
    size_t *slot = added->lengths.items + place;
    memmove(slot + 1, slot, (count - place) * sizeof *slot);
    *slot = token.length;
    return EBB_OK;
}

/* The length of the token that starts `text`, or 0. */
static size_t match(const struct added_tokens *added, struct text text, uint64_t *entry)
{
    if (!added->is_first_byte[(uint8_t)text.bytes[0]])
        return 0;
    FOR_EACH (length, &added->lengths)
        if (*length <= text.length &&
            table_get(&added->tokens, fingerprint(text.bytes, *length, 0), entry))
            return *length;
    return 0;
}

ebb_status cut_added(struct step *step, struct text text, bool ends, size_t *used, ebb_error *error)
{
    const struct added_tokens *added = step->added;
    size_t undecided = ends ? 0 : MIN(added->lengths.items[0], text.length);
    size_t start = 0, at = 0;
    while (at < text.length - undecided) {
        uint64_t entry;
        size_t length = match(added, (struct text){text.bytes + at, text.length - at}, &entry);
        if (!length) {
            character_after(text.bytes, &at);
            continue;
        }
        struct text before = {text.bytes + start, at - start};
        struct text after = {text.bytes + at + length, text.length - at - length};
        after = entry & STRIPS_RIGHT ? text_trimmed_left(after) : after;
        if (!after.length && !ends)
            break;
        before = entry & STRIPS_LEFT ? text_trimmed_right(before) : before;
        TRY(step_pass_on(step, before, true, error));
        size_t covered = text.length - after.length - start - before.length;
        TRY(step_put(step, (uint32_t)entry, covered, error));
        start = at = text.length - after.length;
    }
    struct text rest = {text.bytes + start, at - start};
    rest = !ends && added->has_strip ? text_trimmed_right(rest) : rest;
    *used = start + rest.length;
    return step_pass_on(step, rest, ends, error);
}

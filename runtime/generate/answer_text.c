#include "runtime/generate/answer_text.h"

#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define REPLACEMENT_BYTES (sizeof REPLACEMENT - 1)

/* 0 for a byte that starts none. */
static size_t character_bytes(uint8_t lead)
{
    if (lead < 0x80)
        return lead != 0;
    return lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
}

/* The second byte's range rules out overlong forms, surrogates, and all past U+10FFFF. */
static bool continues(const struct answer_text *text, uint8_t byte)
{
    uint8_t lead = text->begun_count == 1 ? text->begun[0] : 0;
    return byte >= (lead == 0xe0   ? 0xa0
                    : lead == 0xf0 ? 0x90
                                   : 0x80) &&
           byte <= (lead == 0xed   ? 0x9f
                    : lead == 0xf4 ? 0x8f
                                   : 0xbf);
}

static void end_character(struct answer_text *text)
{
    bool is_whole = text->begun_count == character_bytes(text->begun[0]);
    size_t length = is_whole ? text->begun_count : REPLACEMENT_BYTES;
    memcpy(text->characters.items + text->characters.count,
           is_whole ? (const char *)text->begun : REPLACEMENT, length);
    text->characters.count += length;
    text->begun_count = 0;
}

bool answer_text_add(struct answer_text *text, const char *bytes, size_t length, bool is_last)
{
    size_t most = text->characters.count + (length + 1) * REPLACEMENT_BYTES + 1;
    if (!vector_reserve(&text->characters, most))
        return false;
    for (size_t i = 0; i < length; i++) {
        if (text->begun_count > 0 && !continues(text, (uint8_t)bytes[i]))
            end_character(text);
        text->begun[text->begun_count++] = (uint8_t)bytes[i];
        if (text->begun_count >= character_bytes(text->begun[0]))
            end_character(text);
    }
    if (is_last && text->begun_count > 0)
        end_character(text);
    text->characters.items[text->characters.count] = '\0';
    return true;
}

/* The steps that change the text: its normal form, single characters, and what stands in front. */
#include "data/text/steps.h"

#include <utf8proc.h>

/* Sorting the marks on one character takes the square of their number. */
#define MAX_MARKS 1024

#define BUFFER_BYTES (4 * KIB)
#define MAX_CHARACTER_BYTES 4

/* Collects short pieces of a step's output, so that the next step is fed seldom. */
struct buffer {
    struct step *step;
    size_t length;
    char bytes[BUFFER_BYTES];
};

static ebb_status flush(struct buffer *buffer, bool ends, ebb_error *error)
{
    struct text text = {buffer->bytes, buffer->length};
    buffer->length = 0;
    return step_feed(buffer->step + 1, text, ends, error);
}

/* The next `old_bytes` of the step's input become `text`. */
static ebb_status append(struct buffer *buffer, size_t old_bytes, struct text text,
                         ebb_error *error)
{
    TRY(step_count_edit(buffer->step, old_bytes, text.length, error));
    if (buffer->length + text.length > BUFFER_BYTES)
        TRY(flush(buffer, false, error));
    if (text.length > BUFFER_BYTES)
        return step_feed(buffer->step + 1, text, false, error);
    memcpy(buffer->bytes + buffer->length, text.bytes, text.length);
    buffer->length += text.length;
    return EBB_OK;
}

/* ---- NFC and NFD ---- */

static bool is_mark(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

/* Marks, and the vowels and finals of Hangul, can join what comes before them. */
static bool joins_previous(int32_t character)
{
    return character >= 0x300 &&
           (is_mark(character) || (character >= 0x1160 && character <= 0x11ff));
}

/* `cluster` is a character and those that join it. */
static ebb_status append_canonical(struct buffer *buffer, struct text cluster, ebb_error *error)
{
    if (cluster.length == 1)
        return append(buffer, 1, cluster, error);
    uint8_t *normal;
    utf8proc_option_t form = buffer->step->composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
    ptrdiff_t length = utf8proc_map((const uint8_t *)cluster.bytes, (ptrdiff_t)cluster.length,
                                    &normal, UTF8PROC_STABLE | form);
    if (length < 0)
        return fail_memory(error);
    ebb_status status =
        append(buffer, cluster.length, (struct text){(char *)normal, (size_t)length}, error);
    free(normal);
    return status;
}

ebb_status cut_canonical(struct step *step, struct text text, bool ends, size_t *used,
                         ebb_error *error)
{
    struct buffer buffer = {step};
    size_t marks = 0;
    *used = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        marks = joins_previous(character_after(text.bytes, &at)) ? marks + 1 : 0;
        if (marks > MAX_MARKS)
            return fail(error, EBB_INVALID, "a character has more than %d combining marks",
                        MAX_MARKS);
        if (marks || !start)
            continue;
        TRY(append_canonical(&buffer, (struct text){text.bytes + *used, start - *used}, error));
        *used = start;
    }
    if (ends && *used < text.length) {
        TRY(append_canonical(&buffer, (struct text){text.bytes + *used, text.length - *used},
                             error));
        *used = text.length;
    }
    return flush(&buffer, ends, error);
}

/* ---- A character at a time ---- */

ebb_status cut_characters(struct step *step, struct text text, bool ends, size_t *used,
                          ebb_error *error)
{
    struct buffer buffer = {step};
    for (*used = 0; *used < text.length;) {
        size_t start = *used, length = 0;
        int32_t mapped[MAX_MAPPED];
        uint8_t bytes[MAX_MAPPED * MAX_CHARACTER_BYTES];
        size_t count = step->map(step, character_after(text.bytes, used), mapped);
        for (size_t i = 0; i < count; i++)
            length += (size_t)utf8proc_encode_char(mapped[i], bytes + length);
        TRY(append(&buffer, *used - start, (struct text){(char *)bytes, length}, error));
    }
    return flush(&buffer, ends, error);
}

/* BERT drops control characters, and makes all spaces alike. */
size_t map_clean(const struct step *step, int32_t character, int32_t *mapped)
{
    (void)step;
    utf8proc_category_t category = utf8proc_category(character);
    bool is_control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                      category == UTF8PROC_CATEGORY_CO || character == 0xfffd;
    *mapped = character_is_space(character) ? ' ' : character;
    return !is_control || character == '\t' || character == '\n' || character == '\r';
}

/* BERT makes a word of each Chinese character. */
size_t map_space_chinese(const struct step *step, int32_t character, int32_t *mapped)
{
    static const int32_t blocks[][2] = {
        {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},   {0x20000, 0x2a6df},
        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
    };
    (void)step;
    for (size_t i = 0; i < COUNT_OF(blocks) && character >= blocks[i][0]; i++) {
        if (character <= blocks[i][1]) {
            memcpy(mapped, (int32_t[]){' ', character, ' '}, 3 * sizeof *mapped);
            return 3;
        }
    }
    *mapped = character;
    return 1;
}

size_t map_drop_accents(const struct step *step, int32_t character, int32_t *mapped)
{
    (void)step;
    *mapped = character;
    return utf8proc_category(character) != UTF8PROC_CATEGORY_MN;
}

size_t map_drop_marks(const struct step *step, int32_t character, int32_t *mapped)
{
    (void)step;
    *mapped = character;
    return !is_mark(character);
}

/* The Turkish capital I with a dot is the one letter whose lower case is two characters. */
size_t map_lower(const struct step *step, int32_t character, int32_t *mapped)
{
    (void)step;
    mapped[0] = utf8proc_tolower(character);
    mapped[1] = 0x307;
    return character == 0x130 ? 2 : 1;
}

size_t map_replace(const struct step *step, int32_t character, int32_t *mapped)
{
    *mapped = character == step->replaced ? step->replacement : character;
    return 1;
}

/* ---- In front of a run ---- */

ebb_status cut_prefix(struct step *step, struct text text, bool ends, size_t *used,
                      ebb_error *error)
{
    struct text prefix = TEXT(step->prefix);
    if (!step->is_in_run && text.length) {
        bool is_there =
            text.length >= prefix.length && !memcmp(text.bytes, step->prefix, prefix.length);
        bool is_wanted = step->prefixing == PREFIX_EACH_RUN || !is_there;
        if (step->prefixing == PREFIX_FIRST_WHERE_MISSING) {
            is_wanted &= !step->tokenizer->has_started;
            step->tokenizer->has_started = true;
        }
        if (is_wanted) {
            TRY(step_count_edit(step, 0, prefix.length, error));
            TRY(step_feed(step + 1, prefix, false, error));
        }
    }
    step->is_in_run = !ends && (step->is_in_run || text.length);
    *used = text.length;
    return step_pass_on(step, text, ends, error);
}

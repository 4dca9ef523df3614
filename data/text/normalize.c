/* The steps that change the text: composing its characters, and putting a space in front. */
#include "data/text/steps.h"

#include <utf8proc.h>

/* Sorting the marks on one character takes the square of their number. */
#define MAX_MARKS 1024

/* Marks, and the vowels and finals of Hangul, can join what comes before them. */
static bool joins_previous(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
           (character >= 0x1160 && character <= 0x11ff);
}

ebb_status cut_nfc(struct step *step, struct text text, bool ends, size_t *used, ebb_error *error)
{
    size_t last_base = 0, marks = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        marks = joins_previous(character_after(text.bytes, &at)) ? marks + 1 : 0;
        last_base = marks ? last_base : start;
        if (marks > MAX_MARKS)
            return fail(error, EBB_INVALID, "a character has more than %d combining marks",
                        MAX_MARKS);
    }
    *used = ends ? text.length : last_base;
    if (!*used)
        return step_pass_on(step, (struct text){"", 0}, ends, error);

    TRY(tokenizer_check_room(step->tokenizer, *used * sizeof(int32_t), "normalizing", error));
    uint8_t *composed;
    ptrdiff_t length = utf8proc_map((const uint8_t *)text.bytes, (ptrdiff_t)*used, &composed,
                                    UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (length < 0)
        return fail_memory(error);
    ebb_status status =
        step_pass_on(step, (struct text){(char *)composed, (size_t)length}, ends, error);
    free(composed);
    return status;
}

ebb_status cut_prefix_space(struct step *step, struct text text, bool ends, size_t *used,
                            ebb_error *error)
{
    if (!step->is_in_run && text.length && text.bytes[0] != ' ')
        TRY(step_pass_on(step, (struct text){" ", 1}, false, error));
    step->is_in_run = !ends && (step->is_in_run || text.length);
    *used = text.length;
    return step_pass_on(step, text, ends, error);
}

/*
 * The step that cuts at a regular expression: each match is a run, and so is each gap between two.
 * PCRE2's partial matching says when the text so far cannot decide a match.
 */
#include "data/text/steps.h"

#include <string.h>

/* PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

#define MAX_PATTERN_BYTES (4 * KIB)
#define MAX_GROWTH (sizeof "[^" SPACES "]" / 2)

/* In front of the pattern: as in Oniguruma a line ends in \n, and backtracking has 256 KiB. */
#define SETTINGS "(*LF)(*LIMIT_HEAP=256)"

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Whether the syntax at `at` means the same to both engines, and needs no earlier text. */
static bool is_common(const char *at, bool is_in_class)
{
    if (*at == '\\' && (at[1] == 'p' || at[1] == 'P')) /* general categories, and no scripts */
        return at[2] == '{' && strcspn(at + 3, "}") <= 2;
    if (*at == '\\')
        return at[1] &&
               (strchr("sdDrntf\\/.,-+*?!'\"^$|()[]{} ", at[1]) || (at[1] == 'S' && !is_in_class));
    if (is_in_class)
        return *at != '[' && !starts_with(at, "&&");
    if (starts_with(at, "(?"))
        return (at[2] && strchr(":=!>", at[2])) || starts_with(at, "(?i:");
    if (*at == '{')
        return at[1] != ',' && !starts_with(at + strcspn(at, "}"), "}+") &&
               !starts_with(at + strcspn(at, "}"), "}?");
    return *at != '^' && *at != '$' && !starts_with(at, "(*") && !starts_with(at, "[]") &&
           !starts_with(at, "[^]");
}

static ebb_status translate(const char *pattern, char *to, ebb_error *error)
{
    bool is_in_class = false;
    for (const char *at = pattern; *at;) {
        if (!is_common(at, is_in_class))
            return fail(error, EBB_INVALID, "its Split pattern has unsupported syntax at '%.12s'",
                        at);
        size_t length = *at == '\\' ? 2 : 1;
        if (starts_with(at, "\\p") || starts_with(at, "\\P"))
            length = strcspn(at, "}");
        if (starts_with(at, "\\s"))
            to = stpcpy(to, is_in_class ? SPACES : "[" SPACES "]");
        else if (starts_with(at, "\\S"))
            to = stpcpy(to, "[^" SPACES "]");
        else
            to = mempcpy(to, at, length);
        is_in_class = *at == '[' || (is_in_class && *at != ']');
        at += length;
    }
    *to = 0;
    return EBB_OK;
}

static ebb_status compile(struct step *step, const char *pattern, uint32_t options,
                          ebb_error *error)
{
    int code;
    size_t offset;
    step->pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options,
                                  &code, &offset, NULL);
    if (!step->pattern) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        return fail(error, EBB_INVALID, "its Split pattern does not compile: %s", reason);
    }
    uint32_t matches_empty;
    pcre2_pattern_info(step->pattern, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return fail(error, EBB_INVALID, "its Split pattern can match an empty text");
    step->match = pcre2_match_data_create(1, NULL);
    return step->match ? EBB_OK : fail_memory(error);
}

ebb_status step_set_pattern(struct step *step, const char *pattern, bool is_literal,
                            ebb_error *error)
{
    if (strlen(pattern) > MAX_PATTERN_BYTES)
        return fail(error, EBB_INVALID, "its Split pattern is longer than %s",
                    format_bytes(MAX_PATTERN_BYTES).text);
    if (is_literal)
        return compile(step, pattern, PCRE2_LITERAL, error);
    char *translated = malloc(sizeof SETTINGS + MAX_GROWTH * strlen(pattern));
    if (!translated)
        return fail_memory(error);
    ebb_status status = translate(pattern, stpcpy(translated, SETTINGS), error);
    if (status == EBB_OK)
        status = compile(step, translated, PCRE2_UCP, error);
    free(translated);
    return status;
}

/* `ends` says whether the run that the gap lies in ends with it. */
static ebb_status pass_gap(struct step *step, struct text gap, bool ends, ebb_error *error)
{
    return step->gaps == GAPS_DROPPED ? step_count_edit(step, gap.length, 0, error)
                                      : step_pass_on(step, gap, ends, error);
}

ebb_status cut_pattern(struct step *step, struct text text, bool ends, size_t *used,
                       ebb_error *error)
{
    const size_t *found = pcre2_get_ovector_pointer(step->match);
    uint32_t options = PCRE2_NO_UTF_CHECK | (ends ? 0 : PCRE2_PARTIAL_HARD);
    size_t at = 0;
    for (*used = text.length; at < text.length; at = found[1]) {
        int result = pcre2_match(step->pattern, (PCRE2_SPTR)text.bytes, text.length, at, options,
                                 step->match, NULL);
        if (result == PCRE2_ERROR_PARTIAL)
            *used = found[0];
        if (result == PCRE2_ERROR_PARTIAL || result == PCRE2_ERROR_NOMATCH)
            break;
        if (result < 0)
            return fail(error, EBB_INVALID,
                        "the tokenizer's pattern backtracks too far on a very long word");
        TRY(pass_gap(step, (struct text){text.bytes + at, found[0] - at}, step->gaps != GAPS_JOINED,
                     error));
        TRY(step_pass_on(step, (struct text){text.bytes + found[0], found[1] - found[0]}, true,
                         error));
    }
    return pass_gap(step, (struct text){text.bytes + at, *used - at}, ends, error);
}

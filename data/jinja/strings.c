/* The methods of Python's strings. */
#include "data/jinja/value.h"

#include <utf8proc.h>

static struct text part_of(struct text text, size_t from, size_t to)
{
    return (struct text){text.bytes + from, to - from};
}

/* An absent set is white space. */
static bool is_in_set(struct rendering *run, struct datum set, struct text character)
{
    if (datum_is_absent(set))
        return is_python_space(character_after(character.bytes, &(size_t){0}));
    return datum_is_true(datum_operate(run, TEXT_OF("in"), datum_string(character), set));
}

static struct text strip(struct rendering *run, struct text text, struct datum set, bool at_start,
                         bool at_end)
{
    size_t from = 0, to = text.length;
    for (size_t next = 0; at_start && from < to; from = next) {
        character_after(text.bytes, &next);
        if (!is_in_set(run, set, part_of(text, from, next)))
            break;
    }
    for (size_t next = to; at_end && from < to; to = next) {
        character_before(text.bytes, &next);
        if (!is_in_set(run, set, part_of(text, next, to)))
            break;
    }
    return part_of(text, from, to);
}

/* The offset of the first or the last `part`, or -1. */
static ptrdiff_t find(struct rendering *run, struct text text, struct text part, bool is_last)
{
    if (!is_last) {
        const char *found = memmem(text.bytes, text.length, part.bytes, part.length);
        return found ? found - text.bytes : -1;
    }
    ptrdiff_t at = (ptrdiff_t)text.length - (ptrdiff_t)part.length;
    while (at >= 0 && rendering_spends(run, 1 + part.length / BYTES_A_STEP) &&
           memcmp(text.bytes + at, part.bytes, part.length) != 0)
        at--;
    return MAX(at, -1);
}

static struct datum split_at_spaces(struct rendering *run, struct text text, int64_t cuts)
{
    struct datum list = datum_container(run, DATUM_LIST);
    while ((text = strip(run, text, DATUM_OF(DATUM_NONE), true, false)).length) {
        size_t end = cuts-- == 0 ? text.length : 0;
        for (size_t next = 0;
             end < text.length && !is_python_space(character_after(text.bytes, &next));)
            end = next;
        list_push(run, list.items, datum_string(part_of(text, 0, end)));
        text = part_of(text, end, text.length);
    }
    return list;
}

static struct datum split_at(struct rendering *run, struct text text, struct text mark,
                             int64_t cuts, bool from_end)
{
    struct datum list = datum_container(run, DATUM_LIST);
    if (!mark.length)
        rendering_fail(run, "an empty separator is not supported");
    for (ptrdiff_t at;
         run->status == EBB_OK && cuts-- != 0 && (at = find(run, text, mark, from_end)) >= 0;) {
        struct text before = part_of(text, 0, (size_t)at);
        struct text after = part_of(text, (size_t)at + mark.length, text.length);
        list_push(run, list.items, datum_string(from_end ? after : before));
        text = from_end ? before : after;
    }
    list_push(run, list.items, datum_string(text));
    const struct datum backwards[] = {{DATUM_NONE}, {DATUM_NONE}, datum_integer(-1)};
    return from_end ? datum_slice(run, list, backwards) : list;
}

static struct datum split(struct rendering *run, struct text text, struct jinja_call *call,
                          bool from_end)
{
    struct datum mark = call_argument(run, call, 0, "sep");
    int64_t cuts = call_integer(run, call, 1, "maxsplit", -1);
    if (!datum_is_absent(mark))
        return split_at(run, text, datum_text(run, mark), MAX(cuts, -1), from_end);
    if (from_end && cuts >= 0)
        return rendering_fail(run, "'rsplit' at white space is not supported");
    return split_at_spaces(run, text, MAX(cuts, -1));
}

static struct datum split_lines(struct rendering *run, struct text text)
{
    struct datum list = datum_container(run, DATUM_LIST);
    size_t start = 0;
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        int32_t code = character_after(text.bytes, &next);
        next += code == '\r' && next < text.length && text.bytes[next] == '\n';
        if ((code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
            code == 0x2028 || code == 0x2029) {
            list_push(run, list.items, datum_string(part_of(text, start, at)));
            start = next;
        }
    }
    if (start < text.length)
        list_push(run, list.items, datum_string(part_of(text, start, text.length)));
    return list;
}

static struct datum join(struct rendering *run, struct text glue, struct datum list)
{
    const struct datum_list *members = datum_members(run, list);
    struct text_builder out = {0};
    for (size_t i = 0; i < members->count; i++) {
        builder_add(run, &out, i ? glue : TEXT_OF(""));
        builder_add(run, &out, datum_text(run, members->at[i]));
    }
    return builder_string(&out);
}

/* `affixes` is a string, or a tuple of them. */
static bool has_affix(struct rendering *run, struct text text, struct datum affixes, bool at_end)
{
    const struct datum_list one = {&affixes, 1};
    const struct datum_list *list = affixes.kind == DATUM_TUPLE ? affixes.items : &one;
    for (const struct datum *affix = list->at; affix && affix < list->at + list->count; affix++) {
        if (affix->kind != DATUM_STRING)
            rendering_misuse(run, "search a string for", *affix);
        if (run->status != EBB_OK)
            return false;
        size_t length = MIN(affix->text.length, text.length);
        size_t from = at_end ? text.length - length : 0;
        if (datums_equal(run, datum_string(part_of(text, from, from + length)), *affix))
            return true;
    }
    return false;
}

enum casing { CASING_LOWER, CASING_UPPER, CASING_FIRST, CASING_WORDS };

static bool has_case(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static struct datum change_case(struct rendering *run, struct text text, enum casing casing)
{
    struct text_builder out = {0};
    bool is_in_word = false;
    for (size_t at = 0; at < text.length && run->status == EBB_OK;) {
        bool is_upper = casing == CASING_UPPER || (casing == CASING_FIRST && !at) ||
                        (casing == CASING_WORDS && !is_in_word);
        int32_t code = character_after(text.bytes, &at);
        is_in_word = has_case(code);
        uint8_t bytes[4] = "SS"; /* the capital of a sharp s */
        ptrdiff_t length = 2;
        if (!is_upper || code != 0xdf)
            length =
                utf8proc_encode_char((is_upper ? utf8proc_toupper : utf8proc_tolower)(code), bytes);
        builder_add(run, &out, (struct text){(char *)bytes, (size_t)length});
    }
    return builder_string(&out);
}

struct datum text_in_case(struct rendering *run, struct text text, bool is_upper)
{
    return change_case(run, text, is_upper ? CASING_UPPER : CASING_LOWER);
}

static bool is_all_digits(struct text text)
{
    size_t at = 0;
    while (at < text.length)
        if (utf8proc_category(character_after(text.bytes, &at)) != UTF8PROC_CATEGORY_ND)
            return false;
    return at > 0;
}

static struct datum remove_affix(struct rendering *run, struct text text, struct text affix,
                                 bool at_end)
{
    size_t cut = has_affix(run, text, datum_string(affix), at_end) ? affix.length : 0;
    return datum_string(at_end ? part_of(text, 0, text.length - cut)
                               : part_of(text, cut, text.length));
}

struct datum string_method(struct rendering *run, struct text text, struct jinja_call *call)
{
    static const char *const casings[] = {"lower", "upper", "capitalize", "title"};
    struct text name = call->name;
    char first = name.bytes[0];
    if (!rendering_spends(run, text.length / BYTES_A_STEP))
        return DATUM_OF(DATUM_UNDEFINED);
    if (text_is(name, "strip") || text_is(name, "lstrip") || text_is(name, "rstrip"))
        return datum_string(
            strip(run, text, call_argument(run, call, 0, "chars"), first != 'r', first != 'l'));
    if (text_is(name, "startswith") || text_is(name, "endswith"))
        return datum_bool(has_affix(run, text, call_argument(run, call, 0, ""), first == 'e'));
    if (text_is(name, "split") || text_is(name, "rsplit"))
        return split(run, text, call, first == 'r');
    if (text_is(name, "splitlines"))
        return split_lines(run, text);
    if (text_is(name, "join"))
        return join(run, text, call_argument(run, call, 0, "iterable"));
    if (text_is(name, "replace")) {
        struct text old = call_text(run, call, 0, "old"), glue = call_text(run, call, 1, "new");
        int64_t count = call_integer(run, call, 2, "count", -1);
        return join(run, glue, split_at(run, text, old, MAX(count, -1), false));
    }
    if (text_is(name, "count"))
        return datum_integer(
            datum_length(run, split_at(run, text, call_text(run, call, 0, "sub"), -1, false)) - 1);
    if (text_is(name, "find") || text_is(name, "rfind")) {
        ptrdiff_t at = find(run, text, call_text(run, call, 0, "sub"), first == 'r');
        return datum_integer(
            at < 0 ? -1 : datum_length(run, datum_string(part_of(text, 0, (size_t)at))));
    }
    if (text_is(name, "removeprefix") || text_is(name, "removesuffix"))
        return remove_affix(run, text, call_text(run, call, 0, "affix"),
                            text_is(name, "removesuffix"));
    if (text_is(name, "format")) {
        call->most_positional = call->positional.count;
        return text_format(run, text, '{', &call->positional);
    }
    if (text_is(name, "isdigit"))
        return datum_bool(is_all_digits(text));
    if (text_is(name, "isspace"))
        return datum_bool(text.length &&
                          !strip(run, text, DATUM_OF(DATUM_NONE), true, false).length);
    for (size_t i = 0; i < COUNT_OF(casings); i++)
        if (text_is(name, casings[i]))
            return change_case(run, text, (enum casing)i);
    return rendering_fail(run, "the string method '%.*s' is not supported", TEXT_ARGUMENTS(name));
}

/* Jinja's tests and global functions, and the methods of dictionaries and lists. */
#include "data/jinja/value.h"

#include <locale.h>
#include <time.h>

#define MAX_RANGE 100000 /* as in Jinja's sandbox */

/* ---- Tests ---- */

#define KIND(name) (1u << DATUM_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static const struct {
    const char *name;
    unsigned kinds;
} kind_tests[] = {
    {"defined", ~KIND(UNDEFINED)},
    {"string", KIND(STRING)},
    {"none", KIND(NONE)},
    {"mapping", KIND(DICT)},
    {"iterable", SEQUENCES | KIND(LOOP)},
    {"sequence", SEQUENCES},
    {"undefined", KIND(UNDEFINED)},
    {"boolean", KIND(BOOL)},
    {"integer", KIND(INTEGER)},
    {"float", KIND(REAL)},
    {"number", KIND(BOOL) | KIND(INTEGER) | KIND(REAL)},
    {"callable", KIND(MACRO) | KIND(FUNCTION) | KIND(UNDEFINED) | KIND(LOOP)},
};

static const struct {
    const char *sign, *name, *long_name;
} comparisons[] = {
    {"==", "eq", "equalto"},    {"!=", "ne", "ne"}, {"<", "lt", "lessthan"},
    {">", "gt", "greaterthan"}, {"<=", "le", "le"}, {">=", "ge", "ge"},
    {"in", "in", "in"},
};

static bool is_divisible(struct rendering *run, struct datum value, struct datum divisor)
{
    return !datum_is_true(datum_operate(run, TEXT_OF("%"), value, divisor));
}

static bool run_test(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct text name = call->name;
    for (size_t i = 0; i < COUNT_OF(kind_tests); i++)
        if (text_is(name, kind_tests[i].name))
            return kind_tests[i].kinds >> subject.kind & 1;
    if (text_is(name, "true") || text_is(name, "false"))
        return subject.kind == DATUM_BOOL && subject.integer == text_is(name, "true");
    if (text_is(name, "even") || text_is(name, "odd"))
        return is_divisible(run, subject, datum_integer(2)) == text_is(name, "even");
    struct datum other = call_argument(run, call, 0, "other");
    if (text_is(name, "divisibleby"))
        return is_divisible(run, subject, other);
    if (text_is(name, "sameas"))
        return subject.kind == other.kind && (datum_is_list(other) || other.kind == DATUM_DICT
                                                  ? subject.items == other.items
                                                  : datums_equal(run, subject, other));
    for (size_t i = 0; i < COUNT_OF(comparisons); i++) {
        struct text sign = {comparisons[i].sign, strlen(comparisons[i].sign)};
        if (texts_equal(name, sign) || text_is(name, comparisons[i].name) ||
            text_is(name, comparisons[i].long_name))
            return datum_is_true(datum_operate(run, sign, subject, other));
    }
    rendering_fail(run, "the test '%.*s' is not supported", TEXT_ARGUMENTS(name));
    return false;
}

bool jinja_test(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    bool passes = rendering_spends(run, 1) && run_test(run, subject, call);
    call_finish(run, call);
    return passes;
}

/* ---- Methods ---- */

static struct datum dict_view(struct rendering *run, const struct datum_list *dict, char which)
{
    struct datum list = datum_container(run, DATUM_LIST);
    for (size_t i = 0; i + 1 < dict->count && run->status == EBB_OK; i += 2)
        list_push(run, list.items,
                  which == 'i' ? datum_pair(run, dict->at[i], dict->at[i + 1])
                               : dict->at[i + (which == 'v')]);
    return list;
}

static struct datum list_search(struct rendering *run, const struct datum_list *list,
                                struct datum wanted, bool counts)
{
    int64_t count = 0;
    for (size_t i = 0; i < list->count && run->status == EBB_OK; i++) {
        count += datums_equal(run, list->at[i], wanted);
        if (count && !counts)
            return datum_integer((int64_t)i);
    }
    return counts ? datum_integer(count) : rendering_fail(run, "'index' does not find its value");
}

/* Jinja's immutable sandbox, which transformers uses, forbids those that change their subject. */
static struct datum run_method(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct text name = call->name;
    if (subject.kind == DATUM_STRING)
        return string_method(run, subject.text, call);
    if (subject.kind == DATUM_DICT && text_is(name, "get")) {
        const struct datum *found =
            dict_find(run, subject.items, call_argument(run, call, 0, "key"));
        struct datum otherwise = call_argument(run, call, 1, "default");
        return found ? *found : call->positional.count > 1 ? otherwise : DATUM_OF(DATUM_NONE);
    }
    if (subject.kind == DATUM_DICT &&
        (text_is(name, "items") || text_is(name, "keys") || text_is(name, "values")))
        return dict_view(run, subject.items, name.bytes[0]);
    if (datum_is_list(subject) && (text_is(name, "index") || text_is(name, "count")))
        return list_search(run, subject.items, call_argument(run, call, 0, "value"),
                           text_is(name, "count"));
    if (subject.kind == DATUM_LOOP && text_is(name, "cycle") && call->positional.count) {
        call->most_positional = call->positional.count;
        return call->positional.at[subject.loop.index % call->positional.count];
    }
    char action[64];
    snprintf(action, sizeof action, "call the method '%.*s' of", (int)MIN(name.length, 32),
             name.bytes);
    return rendering_misuse(run, action, subject);
}

struct datum jinja_method(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum result = run_method(run, subject, call);
    call_finish(run, call);
    return result;
}

/* ---- Functions ---- */

static struct datum range(struct rendering *run, struct jinja_call *call)
{
    size_t has_start = call->positional.count > 1;
    int64_t at = has_start ? call_integer(run, call, 0, "start", 0) : 0;
    int64_t end = call_integer(run, call, has_start, "stop", 0);
    int64_t step = call_integer(run, call, 2, "step", 1);
    struct datum list = datum_container(run, DATUM_LIST);
    while ((step > 0 ? at < end : at > end) && run->status == EBB_OK) {
        if (list.items->count == MAX_RANGE)
            return rendering_fail(run, "a range has more than %d numbers", MAX_RANGE);
        list_push(run, list.items, datum_integer(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return list;
}

static struct datum make_mapping(struct rendering *run, struct jinja_call *call)
{
    struct datum start = call_argument(run, call, 0, "");
    struct datum result =
        datum_container(run, text_is(call->name, "dict") ? DATUM_DICT : DATUM_NAMESPACE);
    if (start.kind == DATUM_DICT)
        start = dict_view(run, start.items, 'i');
    const struct datum_list *pairs = datum_members(run, start);
    for (size_t i = 0; i < pairs->count; i++)
        dict_put(run, result.items, datum_item(run, pairs->at[i], datum_integer(0)),
                 datum_item(run, pairs->at[i], datum_integer(1)));
    for (size_t i = 0; i + 1 < call->keywords.count; i += 2)
        dict_put(run, result.items, call->keywords.at[i], call->keywords.at[i + 1]);
    call->keywords_taken = call->keywords.count;
    return result;
}

static struct datum raise_exception(struct rendering *run, struct jinja_call *call)
{
    struct text message = datum_text(run, call_argument(run, call, 0, "message"));
    return rendering_fail(run, "it says \"%.*s\"", TEXT_ARGUMENTS(message));
}

/* In the C locale, as in Python, whichever one the program has chosen. */
static struct datum format_date(struct rendering *run, struct jinja_call *call)
{
    struct text given = call_text(run, call, 0, "format");
    char format[128], text[512];
    if (given.length >= sizeof format)
        return rendering_fail(run, "the format of a date is too long");
    snprintf(format, sizeof format, "%.*s", (int)given.length, given.bytes);
    for (const char *at = format; (at = strchr(at, '%')); at += 1 + (at[1] == '%'))
        if (at[1 + strspn(at + 1, "-_^#+0123456789EO")] & 0x80)
            return rendering_fail(run, "the format '%s' is not supported", format);
    int date = (int)run->request->date;
    struct tm day = {.tm_year = date / 10000 - 1900, .tm_mon = date / 100 % 100 - 1};
    day.tm_mday = date % 100;
    timegm(&day); /* fills in the weekday */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return rendering_fail(run, "there is no memory for a locale");
    struct text_builder out = {0};
    builder_add(run, &out, (struct text){text, strftime_l(text, sizeof text, format, &day, plain)});
    freelocale(plain);
    rendering_spends(run, sizeof text);
    return builder_string(&out);
}

static const struct function {
    const char *name;
    struct datum (*call)(struct rendering *run, struct jinja_call *call);
} functions[] = {
    {"namespace", make_mapping},          {"dict", make_mapping},        {"range", range},
    {"raise_exception", raise_exception}, {"strftime_now", format_date},
};

static const struct function *find_function(struct text name)
{
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (text_is(name, functions[i].name))
            return &functions[i];
    return NULL;
}

bool jinja_has_function(struct text name)
{
    return find_function(name);
}

struct datum jinja_function(struct rendering *run, struct jinja_call *call)
{
    struct datum result = find_function(call->name)->call(run, call);
    call_finish(run, call);
    return result;
}

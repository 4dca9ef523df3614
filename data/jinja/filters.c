/* Jinja's filters. One that gives an iterator there gives a list here. */
#include "data/jinja/value.h"

#include <math.h>

typedef struct datum filter_function(struct rendering *run, struct datum subject,
                                     struct jinja_call *call);

static struct datum call_method(struct rendering *run, struct datum subject, struct text name,
                                struct datum *argument)
{
    return jinja_method(run, subject, &(struct jinja_call){name, {argument, argument != NULL}});
}

/* Follows a path such as "function.name". An absent one leads to the value itself. */
static struct datum follow(struct rendering *run, struct datum value, struct datum path)
{
    if (path.kind != DATUM_STRING)
        return datum_is_absent(path) ? value : datum_item(run, value, path);
    struct datum dot = datum_string(TEXT_OF("."));
    const struct datum_list *keys =
        datum_members(run, call_method(run, path, TEXT_OF("split"), &dot));
    for (size_t i = 0; i < keys->count; i++) {
        struct text key = keys->at[i].text;
        bool is_index = key.length == 1 && key.bytes[0] >= '0' && key.bytes[0] <= '9';
        value = datum_item(run, value, is_index ? datum_integer(key.bytes[0] - '0') : keys->at[i]);
    }
    return value;
}

/* ---- Of strings and numbers ---- */

static struct datum as_string_method(struct rendering *run, struct datum subject,
                                     struct jinja_call *call)
{
    call->name = text_is(call->name, "trim") ? TEXT_OF("strip") : call->name;
    return string_method(run, datum_text(run, subject), call);
}

/* Unlike the method, it starts a word only after a space, a hyphen or an opening bracket. */
static struct datum title(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    (void)call;
    struct text text = datum_text(run, subject);
    struct text_builder out = {0};
    bool starts_word = true;
    for (size_t at = 0, end = 0; at < text.length && run->status == EBB_OK; at = end) {
        int32_t code = character_after(text.bytes, &end);
        struct text character = {text.bytes + at, end - at};
        builder_add(run, &out, text_in_case(run, character, starts_word).text);
        starts_word = is_python_space(code) || (code > 0 && code < 0x80 && strchr("-({[<", code));
    }
    return builder_string(&out);
}

static struct datum to_string(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    (void)call;
    return datum_string(datum_text(run, subject));
}

static struct datum format(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    call->most_positional = call->positional.count;
    return text_format(run, datum_text(run, subject), '%', &call->positional);
}

static struct datum indent(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum width = call_argument(run, call, 0, "width");
    bool takes_first = datum_is_true(call_argument(run, call, 1, "first"));
    bool takes_blank = datum_is_true(call_argument(run, call, 2, "blank"));
    if (width.kind != DATUM_STRING)
        width = datum_operate(run, TEXT_OF("*"), datum_string(TEXT_OF(" ")),
                              datum_is_absent(width) ? datum_integer(4) : width);
    struct datum ended = datum_operate(run, TEXT_OF("+"), subject, datum_string(TEXT_OF("\n")));
    const struct datum_list *lines =
        datum_members(run, call_method(run, ended, TEXT_OF("splitlines"), NULL));
    struct text_builder out = {0};
    for (size_t i = 0; i < lines->count; i++) {
        builder_add(run, &out, i ? TEXT_OF("\n") : TEXT_OF(""));
        if (i ? takes_blank || lines->at[i].text.length : takes_first)
            builder_add(run, &out, datum_text(run, width));
        builder_add(run, &out, lines->at[i].text);
    }
    return builder_string(&out);
}

static struct datum to_number(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    bool is_whole = text_is(call->name, "int");
    struct datum otherwise = call_argument(run, call, 0, "default");
    if (subject.kind == DATUM_UNDEFINED)
        return rendering_misuse(run, "make a number of", subject);
    if (subject.kind == DATUM_STRING && rendering_spends(run, subject.text.length)) {
        struct text text = text_trimmed_right(text_trimmed_left(subject.text));
        while (text.length > 1 && (*text.bytes == '+' || *text.bytes == '0') &&
               text.bytes[1] >= '0' && text.bytes[1] <= '9')
            text = (struct text){text.bytes + 1, text.length - 1};
        json_t *json =
            json_loadb(text.bytes, text.length < 400 ? text.length : 0, JSON_DECODE_ANY, NULL);
        subject = json_is_number(json) ? datum_of_json(run, json) : subject;
        json_decref(json);
    }
    if (is_whole && datum_is_whole(subject))
        return datum_integer(subject.integer);
    if (datum_is_number(subject) && !is_whole)
        return datum_real(datum_number(subject));
    if (subject.kind == DATUM_REAL && fabs(subject.real) < 0x1p63)
        return datum_integer((int64_t)subject.real);
    if (otherwise.kind != DATUM_UNDEFINED)
        return otherwise;
    return is_whole ? datum_integer(0) : datum_real(0);
}

static struct datum absolute(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    (void)call;
    int order = datums_compare(run, subject, datum_integer(0));
    return datum_operate(run, TEXT_OF("*"), subject, datum_integer(order < 0 ? -1 : 1));
}

static struct datum by_default(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum otherwise = call_argument(run, call, 0, "default_value");
    bool replaces_false = datum_is_true(call_argument(run, call, 1, "boolean"));
    if (subject.kind != DATUM_UNDEFINED && (!replaces_false || datum_is_true(subject)))
        return subject;
    return otherwise.kind == DATUM_UNDEFINED ? datum_string(TEXT_OF("")) : otherwise;
}

/* ---- Of lists and dictionaries ---- */

static struct datum length(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    (void)call;
    return datum_integer(datum_length(run, subject));
}

static struct datum list_along(struct rendering *run, struct datum subject, struct datum path)
{
    const struct datum_list *members = datum_members(run, subject);
    struct datum list = datum_container(run, DATUM_LIST);
    for (size_t i = 0; i < members->count; i++)
        list_push(run, list.items, follow(run, members->at[i], path));
    return list;
}

static struct datum to_list(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    (void)call;
    return list_along(run, subject, DATUM_OF(DATUM_NONE));
}

static struct datum at_an_end(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    return datum_item(run, to_list(run, subject, call),
                      datum_integer(text_is(call->name, "first") ? 0 : -1));
}

static struct datum reverse(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    const struct datum backwards[] = {{DATUM_NONE}, {DATUM_NONE}, datum_integer(-1)};
    return datum_slice(run, subject.kind == DATUM_STRING ? subject : to_list(run, subject, call),
                       backwards);
}

static struct datum join(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum glue = to_string(run, call_argument(run, call, 0, "d"), call);
    struct datum list = list_along(run, subject, call_argument(run, call, 1, "attribute"));
    return call_method(run, glue, TEXT_OF("join"), &list);
}

static struct datum sum(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum list = list_along(run, subject, call_argument(run, call, 0, "attribute"));
    struct datum total = call_argument(run, call, 1, "start");
    total = total.kind == DATUM_UNDEFINED ? datum_integer(0) : total;
    for (size_t i = 0; i < list.items->count; i++)
        total = datum_operate(run, TEXT_OF("+"), total, list.items->at[i]);
    return total;
}

static struct datum items(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    return subject.kind == DATUM_UNDEFINED ? to_list(run, subject, call)
                                           : call_method(run, subject, TEXT_OF("items"), NULL);
}

/* The call of the filter or test that argument `position` names, with the arguments after it. */
static struct jinja_call inner_call(struct rendering *run, struct jinja_call *call, size_t position)
{
    struct jinja_call inner = {call_text(run, call, position, "name"), .keywords = call->keywords};
    if (position < call->positional.count)
        inner.positional = (struct datum_list){call->positional.at + position + 1,
                                               call->positional.count - position - 1};
    call->most_positional = call->positional.count;
    call->keywords_taken = call->keywords.count;
    return inner;
}

static struct datum map(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    bool names_filter = call->positional.count;
    struct jinja_call inner = names_filter ? inner_call(run, call, 0) : *call;
    struct datum path = {DATUM_NONE}, otherwise = {DATUM_NONE};
    if (!names_filter) {
        path = call_argument(run, call, 0, "attribute");
        otherwise = call_argument(run, call, 0, "default");
    }
    struct datum list =
        list_along(run, datum_is_true(subject) ? subject : DATUM_OF(DATUM_UNDEFINED), path);
    for (size_t i = 0; i < list.items->count; i++) {
        struct datum *member = &list.items->at[i];
        struct jinja_call fresh = inner;
        if (names_filter)
            *member = jinja_filter(run, *member, &fresh);
        else if (member->kind == DATUM_UNDEFINED && !datum_is_absent(otherwise))
            *member = otherwise;
    }
    return list;
}

/* select, reject, selectattr and rejectattr. */
static struct datum choose(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    size_t has_path = call->name.length > strlen("select");
    struct datum path = has_path ? call_argument(run, call, 0, "attribute") : DATUM_OF(DATUM_NONE);
    bool has_test = call->positional.count > has_path;
    struct jinja_call inner = has_test ? inner_call(run, call, has_path) : *call;
    struct datum list = datum_container(run, DATUM_LIST);
    const struct datum_list *members = datum_members(run, datum_is_true(subject) ? subject : list);
    for (size_t i = 0; i < members->count; i++) {
        struct datum value = follow(run, members->at[i], path);
        struct jinja_call fresh = inner;
        bool passes = has_test ? jinja_test(run, value, &fresh) : datum_is_true(value);
        if (passes == (call->name.bytes[0] == 's'))
            list_push(run, list.items, members->at[i]);
    }
    return list;
}

/* Pairs of the key to compare a member by, and the member. */
static struct datum keyed_members(struct rendering *run, struct datum subject, struct datum path,
                                  struct datum minds_case)
{
    const struct datum_list *members = datum_members(run, subject);
    struct datum pairs = datum_container(run, DATUM_LIST);
    for (size_t i = 0; i < members->count; i++) {
        struct datum key = follow(run, members->at[i], path);
        if (key.kind == DATUM_STRING && !datum_is_true(minds_case))
            key = text_in_case(run, key.text, false);
        list_push(run, pairs.items, datum_pair(run, key, members->at[i]));
    }
    return pairs;
}

static struct datum sorted(struct rendering *run, struct datum pairs, bool is_reversed)
{
    pairs_sort(run, pairs.items, is_reversed);
    return list_along(run, pairs, datum_integer(1));
}

static struct datum sort(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum pairs = keyed_members(run, subject, call_argument(run, call, 2, "attribute"),
                                       call_argument(run, call, 1, "case_sensitive"));
    return sorted(run, pairs, datum_is_true(call_argument(run, call, 0, "reverse")));
}

static struct datum dictsort(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    bool by_value = text_is(datum_text(run, call_argument(run, call, 1, "by")), "value");
    struct datum pairs =
        keyed_members(run, call_method(run, subject, TEXT_OF("items"), NULL),
                      datum_integer(by_value), call_argument(run, call, 0, "case_sensitive"));
    return sorted(run, pairs, datum_is_true(call_argument(run, call, 2, "reverse")));
}

static struct datum extreme(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum pairs = keyed_members(run, subject, call_argument(run, call, 1, "attribute"),
                                       call_argument(run, call, 0, "case_sensitive"));
    return datum_item(run, sorted(run, pairs, text_is(call->name, "max")), datum_integer(0));
}

static struct datum unique(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    struct datum pairs = keyed_members(run, subject, call_argument(run, call, 1, "attribute"),
                                       call_argument(run, call, 0, "case_sensitive"));
    struct datum seen = datum_container(run, DATUM_DICT);
    for (size_t i = 0; i < pairs.items->count; i++) {
        const struct datum *pair = pairs.items->at[i].items->at;
        if (!dict_find(run, seen.items, pair[0]))
            dict_put(run, seen.items, pair[0], pair[1]);
    }
    return call_method(run, seen, TEXT_OF("values"), NULL);
}

static const struct {
    const char *name;
    filter_function *apply;
} filters[] = {
    {"trim", as_string_method},
    {"length", length},
    {"tojson", datum_to_json},
    {"abs", absolute},
    {"capitalize", as_string_method},
    {"count", length},
    {"d", by_default},
    {"default", by_default},
    {"dictsort", dictsort},
    {"first", at_an_end},
    {"float", to_number},
    {"format", format},
    {"indent", indent},
    {"int", to_number},
    {"items", items},
    {"join", join},
    {"last", at_an_end},
    {"list", to_list},
    {"lower", as_string_method},
    {"map", map},
    {"max", extreme},
    {"min", extreme},
    {"reject", choose},
    {"rejectattr", choose},
    {"replace", as_string_method},
    {"reverse", reverse},
    {"safe", to_string},
    {"select", choose},
    {"selectattr", choose},
    {"sort", sort},
    {"string", to_string},
    {"sum", sum},
    {"title", title},
    {"unique", unique},
    {"upper", as_string_method},
};

struct datum jinja_filter(struct rendering *run, struct datum subject, struct jinja_call *call)
{
    size_t i = 0;
    while (i < COUNT_OF(filters) && !text_is(call->name, filters[i].name))
        i++;
    if (i == COUNT_OF(filters))
        rendering_fail(run, "the filter '%.*s' is not supported", TEXT_ARGUMENTS(call->name));
    if (i == COUNT_OF(filters) || !rendering_descends(run))
        return DATUM_OF(DATUM_UNDEFINED);
    struct datum result = filters[i].apply(run, subject, call);
    call_finish(run, call);
    run->depth--;
    return result;
}

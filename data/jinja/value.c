#include "data/jinja/value.h"

#define MAX_DEPTH 256

/* ---- Limits ---- */

struct datum rendering_fail(struct rendering *run, const char *format, ...)
{
    if (run->status == EBB_OK) {
        va_list arguments;
        va_start(arguments, format);
        error_set_list(run->error, run->status = EBB_INVALID, format, arguments);
        va_end(arguments);
        error_prefix(run->error, "line %u", run->line);
    }
    return DATUM_OF(DATUM_UNDEFINED);
}

struct datum rendering_misuse(struct rendering *run, const char *action, struct datum value)
{
    static const char *const kinds[] = {
        "an undefined value", "none",    "a truth value", "an integer",   "a float",
        "a string",           "a list",  "a tuple",       "a dictionary", "a namespace",
        "the loop",           "a macro", "a function",
    };
    if (value.kind == DATUM_UNDEFINED && value.text.length)
        return rendering_fail(run, "'%.*s' is undefined", TEXT_ARGUMENTS(value.text));
    return rendering_fail(run, "cannot %s %s", action, kinds[value.kind]);
}

bool rendering_spends(struct rendering *run, uint64_t steps)
{
    if (steps > run->steps_left)
        rendering_fail(run, "it takes too many steps");
    else
        run->steps_left -= steps;
    return run->status == EBB_OK;
}

bool rendering_descends(struct rendering *run)
{
    if (run->depth == MAX_DEPTH)
        rendering_fail(run, "its calls, expressions or values nest more than %d deep", MAX_DEPTH);
    bool descends = rendering_spends(run, 1);
    run->depth += descends;
    return descends;
}

void *rendering_alloc(struct rendering *run, size_t count, size_t item_bytes)
{
    uint64_t room = run->request->room_bytes;
    if (run->status != EBB_OK)
        return NULL;
    if (count > (room - MIN(room, run->region.total_bytes)) / item_bytes) {
        run->status = fail(run->error, EBB_NO_PLAN, "it takes more than %s of memory",
                           format_bytes(room).text);
        return NULL;
    }
    void *memory = region_alloc(&run->region, count, item_bytes);
    if (!memory)
        run->status = fail_memory(run->error);
    return memory;
}

/* ---- Containers ---- */

void builder_add(struct rendering *run, struct text_builder *builder, struct text text)
{
    if (!rendering_spends(run, 1) || !text.length)
        return;
    if (!builder->bytes || text.length > builder->capacity - builder->length) {
        size_t capacity = MAX(2 * builder->capacity, builder->length + text.length);
        char *bytes = rendering_alloc(run, capacity, 1);
        if (!bytes)
            return;
        if (builder->bytes)
            memcpy(bytes, builder->bytes, builder->length);
        *builder = (struct text_builder){bytes, builder->length, capacity};
    }
    memcpy(builder->bytes + builder->length, text.bytes, text.length);
    builder->length += text.length;
}

struct datum builder_string(const struct text_builder *builder)
{
    return datum_string((struct text){builder->bytes, builder->length});
}

struct datum datum_container(struct rendering *run, enum datum_kind kind)
{
    struct datum_list *items = rendering_alloc(run, 1, sizeof *items);
    return (struct datum){kind, .items = items ? items : &run->no_items};
}

struct datum datum_pair(struct rendering *run, struct datum first, struct datum second)
{
    struct datum pair = datum_container(run, DATUM_TUPLE);
    list_push(run, pair.items, first);
    list_push(run, pair.items, second);
    return run->status == EBB_OK ? pair : DATUM_OF(DATUM_UNDEFINED);
}

void list_push(struct rendering *run, struct datum_list *list, struct datum value)
{
    if (!rendering_spends(run, 1))
        return;
    if (list->count == list->capacity) {
        size_t capacity = MAX(2 * list->capacity, 2);
        struct datum *at = rendering_alloc(run, capacity, sizeof *at);
        if (!at)
            return;
        if (list->count)
            memcpy(at, list->at, list->count * sizeof *at);
        *list = (struct datum_list){at, list->count, capacity};
    }
    list->at[list->count++] = value;
}

struct datum *dict_find(struct rendering *run, const struct datum_list *dict, struct datum key)
{
    for (size_t i = 0; i + 1 < dict->count && run->status == EBB_OK; i += 2)
        if (datums_equal(run, dict->at[i], key))
            return &dict->at[i + 1];
    return NULL;
}

void dict_put(struct rendering *run, struct datum_list *dict, struct datum key, struct datum value)
{
    struct datum *place = dict_find(run, dict, key);
    if (place) {
        *place = value;
        return;
    }
    list_push(run, dict, key);
    list_push(run, dict, value);
}

struct datum datum_of_json(struct rendering *run, json_t *json)
{
    if (json_is_string(json))
        return datum_string((struct text){json_string_value(json), json_string_length(json)});
    if (json_is_integer(json))
        return datum_integer(json_integer_value(json));
    if (json_is_real(json))
        return datum_real(json_real_value(json));
    if (json_is_boolean(json))
        return datum_bool(json_is_true(json));
    if (json_is_null(json) || !rendering_descends(run))
        return DATUM_OF(DATUM_NONE);
    struct datum result = datum_container(run, json_is_array(json) ? DATUM_LIST : DATUM_DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        list_push(run, result.items, datum_of_json(run, json_array_get(json, i)));
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member) {
        list_push(run, result.items, datum_string((struct text){key, strlen(key)}));
        list_push(run, result.items, datum_of_json(run, member));
    }
    run->depth--;
    return result;
}

bool datum_is_true(struct datum value)
{
    if (datum_is_number(value))
        return datum_number(value) != 0;
    if (datum_is_list(value) || value.kind == DATUM_DICT)
        return value.items->count > 0;
    return value.kind == DATUM_STRING ? value.text.length > 0 : !datum_is_absent(value);
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

int64_t datum_length(struct rendering *run, struct datum value)
{
    if (datum_is_list(value) || value.kind == DATUM_DICT)
        return (int64_t)value.items->count / (value.kind == DATUM_DICT ? 2 : 1);
    int64_t length = 0;
    if (value.kind == DATUM_STRING && rendering_spends(run, value.text.length / BYTES_A_STEP))
        for (size_t i = 0; i < value.text.length; i++)
            length += starts_character(value.text.bytes[i]);
    else if (value.kind != DATUM_UNDEFINED)
        rendering_misuse(run, "take the length of", value);
    return length;
}

const struct datum_list *datum_members(struct rendering *run, struct datum value)
{
    if (datum_is_list(value))
        return rendering_spends(run, value.items->count) ? value.items : &run->no_items;
    struct datum_list *members = datum_container(run, DATUM_LIST).items;
    if (value.kind == DATUM_DICT) {
        for (size_t i = 0; i < value.items->count; i += 2)
            list_push(run, members, value.items->at[i]);
    } else if (value.kind == DATUM_STRING) {
        for (size_t at = 0, end = 0; at < value.text.length && run->status == EBB_OK; at = end) {
            character_after(value.text.bytes, &end);
            list_push(run, members, datum_string((struct text){value.text.bytes + at, end - at}));
        }
    } else if (value.kind != DATUM_UNDEFINED) {
        rendering_misuse(run, "loop over", value);
    }
    return members;
}

static struct datum loop_attribute(struct datum loop, struct text name)
{
    int64_t index = (int64_t)loop.loop.index, count = (int64_t)loop.loop.items->count;
    const struct datum undefined = {DATUM_UNDEFINED, .text = name};
    const struct {
        const char *name;
        struct datum value;
    } attributes[] = {
        {"index0", datum_integer(index)},
        {"first", datum_bool(index == 0)},
        {"last", datum_bool(index + 1 == count)},
        {"index", datum_integer(index + 1)},
        {"length", datum_integer(count)},
        {"revindex", datum_integer(count - index)},
        {"revindex0", datum_integer(count - index - 1)},
        {"previtem", index > 0 ? loop.loop.items->at[index - 1] : undefined},
        {"nextitem", index + 1 < count ? loop.loop.items->at[index + 1] : undefined},
        {"depth", datum_integer(1)},
        {"depth0", datum_integer(0)},
    };
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (text_is(name, attributes[i].name))
            return attributes[i].value;
    return undefined;
}

/* The offset of a string's character, found from the nearer end; or its length if there is none. */
static size_t character_offset(struct rendering *run, struct text text, int64_t index)
{
    size_t at = index < 0 ? text.length : 0;
    for (; index > 0 && at < text.length && rendering_spends(run, 1); index--)
        character_after(text.bytes, &at);
    for (; index < 0 && at > 0 && rendering_spends(run, 1); index++)
        character_before(text.bytes, &at);
    return index ? text.length : at;
}

struct datum datum_item(struct rendering *run, struct datum subject, struct datum key)
{
    struct datum missing = {DATUM_UNDEFINED};
    missing.text = key.kind == DATUM_STRING ? key.text : missing.text;
    if (subject.kind == DATUM_UNDEFINED)
        return rendering_misuse(run, "look into", subject);
    if (subject.kind == DATUM_DICT || subject.kind == DATUM_NAMESPACE) {
        const struct datum *found = dict_find(run, subject.items, key);
        return found ? *found : missing;
    }
    if (subject.kind == DATUM_LOOP && key.kind == DATUM_STRING)
        return loop_attribute(subject, key.text);
    if (subject.kind == DATUM_STRING && datum_is_whole(key)) {
        size_t at = character_offset(run, subject.text, key.integer), end = at;
        if (at == subject.text.length)
            return missing;
        character_after(subject.text.bytes, &end);
        return datum_string((struct text){subject.text.bytes + at, end - at});
    }
    if (!datum_is_list(subject) || !datum_is_whole(key))
        return missing;
    int64_t count = (int64_t)subject.items->count;
    int64_t index = key.integer < 0 ? key.integer + count : key.integer;
    return index >= 0 && index < count ? subject.items->at[index] : missing;
}

static int64_t slice_bound(struct datum bound, int64_t count, int64_t step, bool is_end)
{
    int64_t least = step < 0 ? -1 : 0, most = step < 0 ? count - 1 : count;
    if (bound.kind == DATUM_NONE)
        return is_end == (step > 0) ? most : least;
    int64_t index = bound.integer < 0 ? bound.integer + count : bound.integer;
    return MIN(MAX(index, least), most);
}

struct datum datum_slice(struct rendering *run, struct datum subject, const struct datum bounds[3])
{
    bool is_string = subject.kind == DATUM_STRING;
    if (!is_string && !datum_is_list(subject))
        return rendering_misuse(run, "slice", subject);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != DATUM_NONE && !datum_is_whole(bounds[i]))
            return rendering_misuse(run, "slice by", bounds[i]);
    int64_t step = bounds[2].kind == DATUM_NONE ? 1 : bounds[2].integer;
    if (!step)
        return rendering_fail(run, "a slice has a step of 0");
    int64_t count = datum_length(run, subject);
    step = MIN(MAX(step, -count - 1), count + 1);
    int64_t first = slice_bound(bounds[0], count, step, false);
    int64_t end = slice_bound(bounds[1], count, step, true);
    if (is_string && step == 1) {
        size_t from = character_offset(run, subject.text, first);
        size_t to = MAX(from, character_offset(run, subject.text, end));
        return datum_string((struct text){subject.text.bytes + from, to - from});
    }
    const struct datum_list *members = datum_members(run, subject);
    struct datum list = datum_container(run, is_string ? DATUM_LIST : subject.kind);
    struct text_builder text = {0};
    for (int64_t i = first; (step > 0 ? i < end : i > end) && run->status == EBB_OK; i += step) {
        if (is_string)
            builder_add(run, &text, members->at[i].text);
        else
            list_push(run, list.items, members->at[i]);
    }
    return is_string ? builder_string(&text) : list;
}

/* ---- Arguments ---- */

struct datum call_argument(struct rendering *run, struct jinja_call *call, size_t position,
                           const char *keyword)
{
    if (position < call->positional.count) {
        call->most_positional = MAX(call->most_positional, position + 1);
        return call->positional.at[position];
    }
    const struct datum *found =
        dict_find(run, &call->keywords, datum_string((struct text){keyword, strlen(keyword)}));
    call->keywords_taken += found != NULL;
    return found ? *found : DATUM_OF(DATUM_UNDEFINED);
}

struct text call_text(struct rendering *run, struct jinja_call *call, size_t position,
                      const char *keyword)
{
    struct datum value = call_argument(run, call, position, keyword);
    if (value.kind == DATUM_STRING)
        return value.text;
    rendering_fail(run, "'%.*s' needs a string as '%s'", TEXT_ARGUMENTS(call->name), keyword);
    return TEXT_OF("");
}

int64_t call_integer(struct rendering *run, struct jinja_call *call, size_t position,
                     const char *keyword, int64_t otherwise)
{
    struct datum value = call_argument(run, call, position, keyword);
    if (!datum_is_whole(value) && !datum_is_absent(value))
        rendering_fail(run, "'%.*s' needs an integer as '%s'", TEXT_ARGUMENTS(call->name), keyword);
    return datum_is_whole(value) ? value.integer : otherwise;
}

void call_finish(struct rendering *run, const struct jinja_call *call)
{
    if (call->positional.count > call->most_positional ||
        call->keywords.count > 2 * call->keywords_taken)
        rendering_fail(run, "'%.*s' has an argument that is not supported",
                       TEXT_ARGUMENTS(call->name));
}

/*
 * A template's values, which behave as Python's do. They live in the region of one rendering. Its
 * first failure sticks: whatever follows gives undefined values, and ends quickly.
 */
#ifndef DATA_JINJA_VALUE_H
#define DATA_JINJA_VALUE_H

#include "data/jinja/jinja.h"
#include "data/jinja/lexer.h"

/* Passing over so much text counts as one step. */
#define BYTES_A_STEP 16

enum datum_kind {
    DATUM_UNDEFINED,
    DATUM_NONE,
    DATUM_BOOL,
    DATUM_INTEGER,
    DATUM_REAL,
    DATUM_STRING,
    DATUM_LIST,
    DATUM_TUPLE,
    DATUM_DICT,
    DATUM_NAMESPACE,
    DATUM_LOOP,
    DATUM_MACRO,
    DATUM_FUNCTION,
};

struct datum {
    enum datum_kind kind;
    union {
        int64_t integer; /* of a truth value too */
        double real;
        struct text text;         /* also the name of a function, or of what is undefined */
        struct datum_list *items; /* a dictionary or namespace has keys and values in turn */
        struct {
            const struct datum_list *items;
            size_t index;
        } loop;
        struct {
            const struct syntax *definition;
            struct jinja_scope *scope;
        } macro;
    };
};

struct datum_list {
    struct datum *at;
    size_t count, capacity;
};

/* Text that grows in the region. All zeros is an empty one. */
struct text_builder {
    char *bytes;
    size_t length, capacity;
};

struct rendering {
    const struct jinja_request *request;
    struct region region;
    uint64_t steps_left;
    int depth;
    uint32_t line;
    struct datum_list no_items; /* stands in for a list that there was no room for */
    ebb_status status;
    ebb_error *error;
};

/* The arguments of a call. The keywords are a dictionary's items. */
struct jinja_call {
    struct text name;
    struct datum_list positional, keywords;
    size_t keywords_taken, most_positional;
};

#define DATUM_OF(which) ((struct datum){.kind = (which)})
#define TEXT_OF(literal) ((struct text){literal, sizeof(literal) - 1})
#define TEXT_ARGUMENTS(text) (int)MIN((text).length, 200), (text).bytes

static inline struct datum datum_bool(bool value)
{
    return (struct datum){DATUM_BOOL, .integer = value};
}

static inline struct datum datum_integer(int64_t value)
{
    return (struct datum){DATUM_INTEGER, .integer = value};
}

static inline struct datum datum_real(double value)
{
    return (struct datum){DATUM_REAL, .real = value};
}

static inline struct datum datum_string(struct text text)
{
    return (struct datum){DATUM_STRING, .text = {text.bytes ? text.bytes : "", text.length}};
}

static inline bool datum_is_whole(struct datum value)
{
    return value.kind == DATUM_BOOL || value.kind == DATUM_INTEGER;
}

static inline bool datum_is_number(struct datum value)
{
    return datum_is_whole(value) || value.kind == DATUM_REAL;
}

static inline double datum_number(struct datum value)
{
    return value.kind == DATUM_REAL ? value.real : (double)value.integer;
}

static inline bool datum_is_list(struct datum value)
{
    return value.kind == DATUM_LIST || value.kind == DATUM_TUPLE;
}

static inline bool datum_is_absent(struct datum value)
{
    return value.kind == DATUM_UNDEFINED || value.kind == DATUM_NONE;
}

static inline bool texts_equal(struct text a, struct text b)
{
    return a.length == b.length && !memcmp(a.bytes, b.bytes, a.length);
}

/* ---- value.c: limits ---- */

struct datum rendering_fail(struct rendering *run, const char *format, ...) PRINTF_LIKE(2);

/* Fails because `value` is of the wrong type for `action`, such as "add to". */
struct datum rendering_misuse(struct rendering *run, const char *action, struct datum value);

/* Each is false once the rendering has failed. After a true descent, decrement `depth`. */
bool rendering_spends(struct rendering *run, uint64_t steps);
bool rendering_descends(struct rendering *run);
void *rendering_alloc(struct rendering *run, size_t count, size_t item_bytes);

/* ---- value.c: containers ---- */

void builder_add(struct rendering *run, struct text_builder *builder, struct text text);
struct datum builder_string(const struct text_builder *builder);

/* An empty list, tuple, dictionary or namespace. */
struct datum datum_container(struct rendering *run, enum datum_kind kind);
struct datum datum_pair(struct rendering *run, struct datum first, struct datum second);
void list_push(struct rendering *run, struct datum_list *list, struct datum value);
struct datum *dict_find(struct rendering *run, const struct datum_list *dict, struct datum key);
void dict_put(struct rendering *run, struct datum_list *dict, struct datum key, struct datum value);

/* Its strings stay in the JSON. */
struct datum datum_of_json(struct rendering *run, json_t *json);

bool datum_is_true(struct datum value);
int64_t datum_length(struct rendering *run, struct datum value);

/* What a loop over it visits. */
const struct datum_list *datum_members(struct rendering *run, struct datum value);

/* Both subject[key] and subject.key. */
struct datum datum_item(struct rendering *run, struct datum subject, struct datum key);
struct datum datum_slice(struct rendering *run, struct datum subject, const struct datum bounds[3]);

/* ---- value.c: arguments ---- */

/* By position or keyword; undefined if it was not given. */
struct datum call_argument(struct rendering *run, struct jinja_call *call, size_t position,
                           const char *keyword);
struct text call_text(struct rendering *run, struct jinja_call *call, size_t position,
                      const char *keyword);
int64_t call_integer(struct rendering *run, struct jinja_call *call, size_t position,
                     const char *keyword, int64_t otherwise);

/* Fails if the call has an argument that nothing asked for. */
void call_finish(struct rendering *run, const struct jinja_call *call);

/* ---- operators.c ---- */

bool datums_equal(struct rendering *run, struct datum a, struct datum b);
int datums_compare(struct rendering *run, struct datum a, struct datum b);
struct datum datum_operate(struct rendering *run, struct text sign, struct datum a, struct datum b);

/* Sorts pairs of a key and a value by the key, and keeps the order of equal ones. */
void pairs_sort(struct rendering *run, struct datum_list *pairs, bool is_reversed);

/* ---- print.c ---- */

/* Python's str(). */
struct text datum_text(struct rendering *run, struct datum value);
struct datum datum_to_json(struct rendering *run, struct datum value, struct jinja_call *call);

/* Python's `format % values`, and format.format(values), without widths. */
struct datum text_format(struct rendering *run, struct text format, char mark,
                         const struct datum_list *values);

/* ---- strings.c, filters.c, functions.c. Each fails for a name that it does not know. ---- */

struct datum string_method(struct rendering *run, struct text text, struct jinja_call *call);
struct datum text_in_case(struct rendering *run, struct text text, bool is_upper);
struct datum jinja_filter(struct rendering *run, struct datum subject, struct jinja_call *call);
bool jinja_test(struct rendering *run, struct datum subject, struct jinja_call *call);
struct datum jinja_method(struct rendering *run, struct datum subject, struct jinja_call *call);
struct datum jinja_function(struct rendering *run, struct jinja_call *call);
bool jinja_has_function(struct text name);

#endif

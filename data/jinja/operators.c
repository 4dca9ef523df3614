/* Comparing values, and arithmetic. */
#include "data/jinja/value.h"

#include <math.h>

static bool containers_equal(struct rendering *run, struct datum a, struct datum b)
{
    if (a.items->count != b.items->count || !rendering_descends(run))
        return false;
    bool is_equal = true;
    for (size_t i = 0; i < a.items->count && is_equal; i++) {
        const struct datum *other =
            a.kind == DATUM_DICT ? dict_find(run, b.items, a.items->at[i++]) : &b.items->at[i];
        is_equal = other && datums_equal(run, a.items->at[i], *other);
    }
    run->depth--;
    return is_equal;
}

bool datums_equal(struct rendering *run, struct datum a, struct datum b)
{
    if (!rendering_spends(run, 1))
        return false;
    if (datum_is_whole(a) && datum_is_whole(b))
        return a.integer == b.integer;
    if (datum_is_number(a) && datum_is_number(b))
        return datum_number(a) == datum_number(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == DATUM_STRING || a.kind == DATUM_FUNCTION)
        return a.text.length == b.text.length &&
               rendering_spends(run, a.text.length / BYTES_A_STEP) && texts_equal(a.text, b.text);
    if (datum_is_list(a) || a.kind == DATUM_DICT)
        return containers_equal(run, a, b);
    return a.kind == DATUM_NAMESPACE ? a.items == b.items : datum_is_absent(a);
}

#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))

int datums_compare(struct rendering *run, struct datum a, struct datum b)
{
    if (!rendering_descends(run))
        return 0;
    int order = 0;
    if (datum_is_whole(a) && datum_is_whole(b)) {
        order = ORDER_OF(a.integer, b.integer);
    } else if (datum_is_number(a) && datum_is_number(b)) {
        order = ORDER_OF(datum_number(a), datum_number(b));
    } else if (a.kind == DATUM_STRING && b.kind == DATUM_STRING) {
        size_t shared = MIN(a.text.length, b.text.length);
        rendering_spends(run, shared / BYTES_A_STEP);
        order = memcmp(a.text.bytes, b.text.bytes, shared);
        order = order ? order : ORDER_OF(a.text.length, b.text.length);
    } else if (datum_is_list(a) && a.kind == b.kind) {
        size_t shared = MIN(a.items->count, b.items->count);
        for (size_t i = 0; i < shared && !order && run->status == EBB_OK; i++)
            if (!datums_equal(run, a.items->at[i], b.items->at[i]))
                order = datums_compare(run, a.items->at[i], b.items->at[i]);
        order = order ? order : ORDER_OF(a.items->count, b.items->count);
    } else {
        rendering_misuse(run, "compare with", datum_is_number(a) || a.kind == DATUM_STRING ? b : a);
    }
    run->depth--;
    return order;
}

struct sorting {
    struct rendering *run;
    int direction;
};

struct ranked_pair {
    struct datum pair;
    size_t place;
};

static int compare_pairs(const void *a, const void *b, void *context)
{
    const struct ranked_pair *first = a, *second = b;
    const struct sorting *sorting = context;
    int order = datums_compare(sorting->run, first->pair.items->at[0], second->pair.items->at[0]);
    return order ? ORDER_OF(order, 0) * sorting->direction : ORDER_OF(first->place, second->place);
}

void pairs_sort(struct rendering *run, struct datum_list *pairs, bool is_reversed)
{
    /* Half of it is for the copy that qsort_r() makes. */
    struct ranked_pair *ranked = rendering_alloc(run, 2 * pairs->count, sizeof *ranked);
    if (!ranked)
        return;
    for (size_t i = 0; i < pairs->count; i++)
        ranked[i] = (struct ranked_pair){pairs->at[i], i};
    qsort_r(ranked, pairs->count, sizeof *ranked, compare_pairs,
            &(struct sorting){run, is_reversed ? -1 : 1});
    for (size_t i = 0; i < pairs->count; i++)
        pairs->at[i] = ranked[i].pair;
}

static bool contains(struct rendering *run, struct datum whole, struct datum part)
{
    if (whole.kind == DATUM_DICT)
        return dict_find(run, whole.items, part);
    if (whole.kind == DATUM_STRING) {
        if (part.kind != DATUM_STRING)
            rendering_misuse(run, "search a string for", part);
        return rendering_spends(run, whole.text.length / BYTES_A_STEP) &&
               memmem(whole.text.bytes, whole.text.length, part.text.bytes, part.text.length);
    }
    const struct datum_list *members = datum_members(run, whole);
    for (size_t i = 0; i < members->count; i++)
        if (datums_equal(run, members->at[i], part))
            return true;
    return false;
}

static struct datum join_texts(struct rendering *run, struct text a, struct text b)
{
    char *bytes = rendering_alloc(run, a.length + b.length, 1);
    if (!bytes)
        return DATUM_OF(DATUM_UNDEFINED);
    memcpy(mempcpy(bytes, a.bytes, a.length), b.bytes, b.length);
    return datum_string((struct text){bytes, a.length + b.length});
}

static void add_members(struct rendering *run, struct datum list, struct datum more)
{
    for (size_t i = 0; i < more.items->count; i++)
        list_push(run, list.items, more.items->at[i]);
}

static struct datum repeat(struct rendering *run, struct datum value, int64_t times)
{
    struct text_builder text = {0};
    struct datum list = datum_container(run, datum_is_list(value) ? value.kind : DATUM_LIST);
    for (; times > 0 && rendering_spends(run, 1); times--) {
        if (value.kind == DATUM_STRING)
            builder_add(run, &text, value.text);
        else
            add_members(run, list, value);
    }
    return value.kind == DATUM_STRING ? builder_string(&text) : list;
}

/* The sign is its first character, but 'f' for // and 'p' for **. The divisor is not 0. */
static struct datum integer_arithmetic(struct rendering *run, char sign, int64_t a, int64_t b)
{
    int64_t result = 1;
    bool overflows = false;
    if (sign == '+') {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (sign == '-') {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (sign == '*') {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (sign == 'p') {
        for (; b > 0 && !overflows && rendering_spends(run, 1); b--)
            overflows = __builtin_mul_overflow(result, a, &result);
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
        result = sign == 'f' ? a / b - rounds_down : a % b + (rounds_down ? b : 0);
    }
    return overflows ? rendering_fail(run, "integers of more than 64 bits are not supported")
                     : datum_integer(result);
}

static struct datum arithmetic(struct rendering *run, char sign, struct datum a, struct datum b)
{
    double x = datum_number(a), y = datum_number(b);
    if (y == 0 && strchr("/f%", sign))
        return rendering_fail(run, "it divides by zero");
    if (datum_is_whole(a) && datum_is_whole(b) && sign != '/' && (sign != 'p' || y >= 0))
        return integer_arithmetic(run, sign, a.integer, b.integer);
    switch (sign) {
    case '+':
        return datum_real(x + y);
    case '-':
        return datum_real(x - y);
    case '*':
        return datum_real(x * y);
    case '/':
        return datum_real(x / y);
    case 'p':
        return datum_real(pow(x, y));
    default: {
        double rest = fmod(x, y);
        rest += rest != 0 && (rest < 0) != (y < 0) ? y : 0;
        return datum_real(sign == 'f' ? round((x - rest) / y) : rest);
    }
    }
}

static bool is_repeatable(struct datum value)
{
    return value.kind == DATUM_STRING || datum_is_list(value);
}

struct datum datum_operate(struct rendering *run, struct text sign, struct datum a, struct datum b)
{
    char first = sign.bytes[0];
    if (first == '=' || first == '!')
        return datum_bool(datums_equal(run, a, b) == (first == '='));
    if (first == '<' || first == '>') {
        int order = datums_compare(run, a, b);
        return datum_bool(order ? (order < 0) == (first == '<') : sign.length == 2);
    }
    if (first == 'i')
        return datum_bool(contains(run, b, a));
    if (first == '~' || (first == '+' && a.kind == DATUM_STRING && b.kind == DATUM_STRING))
        return join_texts(run, datum_text(run, a), datum_text(run, b));
    if (sign.length == 2)
        first = first == '/' ? 'f' : 'p';
    if (datum_is_number(a) && datum_is_number(b))
        return arithmetic(run, first, a, b);
    if (first == '+' && datum_is_list(a) && a.kind == b.kind) {
        struct datum list = datum_container(run, a.kind);
        add_members(run, list, a);
        add_members(run, list, b);
        return list;
    }
    if (first == '*' && is_repeatable(a) && datum_is_whole(b))
        return repeat(run, a, b.integer);
    if (first == '*' && is_repeatable(b) && datum_is_whole(a))
        return repeat(run, b, a.integer);
    if (first == '%' && a.kind == DATUM_STRING)
        return text_format(run, a.text, '%',
                           b.kind == DATUM_TUPLE ? b.items : &(struct datum_list){&b, 1});
    return rendering_misuse(run, "calculate with", datum_is_number(a) || is_repeatable(a) ? b : a);
}

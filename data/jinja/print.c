/* Values as text: Python's str() and repr(), its json.dumps(), and its formats. */
#include "data/jinja/value.h"

#include <inttypes.h>
#include <math.h>
#include <utf8proc.h>

struct printer {
    struct rendering *run;
    struct text_builder out;
    bool is_json, is_ascii, sorts_keys, has_lines;
    struct text indent, comma, colon;
    int level;
};

static void put(struct printer *printer, struct text text)
{
    builder_add(printer->run, &printer->out, text);
}

static void put_word(struct printer *printer, const char *word)
{
    put(printer, (struct text){word, strlen(word)});
}

/* The fewest digits that read back as the same number. The point is placed by hand, since the
 * locale may make it a comma. */
static void print_real(struct printer *printer, double value)
{
    put_word(printer, signbit(value) && !isnan(value) ? "-" : "");
    value = fabs(value);
    if (!isfinite(value)) {
        static const char *const words[2][2] = {{"inf", "nan"}, {"Infinity", "NaN"}};
        put_word(printer, words[printer->is_json][isnan(value) != 0]);
        return;
    }
    char text[64] = {0}, digits[24] = {0};
    for (int decimals = 0; decimals < 17 && rendering_spends(printer->run, 16); decimals++)
        if (snprintf(text, sizeof text, "%.*e", decimals, value) > 0 && strtod(text, NULL) == value)
            break;
    if (printer->run->status != EBB_OK)
        return;
    int count = 0, exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    for (const char *at = text; *at && *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            digits[count++] = *at;
    if (exponent < -4 || exponent >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 exponent);
    else if (exponent < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -exponent - 1, "000", digits);
    else if (count > exponent + 1)
        snprintf(text, sizeof text, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
    else
        snprintf(text, sizeof text, "%s%.*s.0", digits, exponent + 1 - count, "000000000000000");
    put_word(printer, text);
}

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* False for a character that stands for itself. */
static bool find_escape(const struct printer *printer, int32_t code, char quote, char escape[16])
{
    static const char plain[] = "\n\r\t\\\b\f", letters[] = "nrt\\bf";
    const char *known = code < 0x80 ? memchr(plain, code, printer->is_json ? 6 : 4) : NULL;
    unsigned unit = (unsigned)code, beyond = (unit - 0x10000) & 0xfffff;
    if (known || code == quote)
        snprintf(escape, 16, "\\%c", known ? letters[known - plain] : quote);
    else if (printer->is_json ? code >= ' ' && (code < 0x7f || !printer->is_ascii)
                              : is_printable(code))
        return false;
    else if (printer->is_json && unit > 0xffff)
        snprintf(escape, 16, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10), 0xdc00 + (beyond & 0x3ff));
    else if (unit > 0xffff)
        snprintf(escape, 16, "\\U%08x", unit);
    else
        snprintf(escape, 16, printer->is_json || unit > 0xff ? "\\u%04x" : "\\x%02x", unit);
    return true;
}

static void print_quoted(struct printer *printer, struct text text)
{
    bool is_double = printer->is_json || (memchr(text.bytes, '\'', text.length) &&
                                          !memchr(text.bytes, '"', text.length));
    const char *quote = is_double ? "\"" : "'";
    put_word(printer, quote);
    size_t done = 0;
    for (size_t at = 0, end = 0; at < text.length && printer->run->status == EBB_OK; at = end) {
        char escape[16];
        if (find_escape(printer, character_after(text.bytes, &end), *quote, escape)) {
            put(printer, (struct text){text.bytes + done, at - done});
            put_word(printer, escape);
            done = end;
        }
    }
    put(printer, (struct text){text.bytes + done, text.length - done});
    put_word(printer, quote);
}

static void start_line(struct printer *printer)
{
    put_word(printer, printer->has_lines ? "\n" : "");
    for (int i = 0; i < printer->level && printer->has_lines; i++)
        put(printer, printer->indent);
}

static void print_value(struct printer *printer, struct datum value);

static void print_member(struct printer *printer, struct datum pair)
{
    struct datum key = pair.items->at[0];
    const char *quote = printer->is_json && key.kind != DATUM_STRING ? "\"" : "";
    put_word(printer, quote);
    print_value(printer, key);
    put_word(printer, quote);
    put(printer, printer->colon);
    print_value(printer, pair.items->at[1]);
}

static void print_container(struct printer *printer, struct datum value)
{
    struct rendering *run = printer->run;
    bool is_dict = value.kind == DATUM_DICT;
    bool is_tuple = value.kind == DATUM_TUPLE && !printer->is_json;
    if (is_dict)
        value = jinja_method(run, value, &(struct jinja_call){TEXT_OF("items")});
    if (is_dict && printer->sorts_keys && run->status == EBB_OK)
        pairs_sort(run, value.items, false);
    if (!rendering_descends(run))
        return;
    size_t count = value.items->count;
    put_word(printer, is_dict ? "{" : is_tuple ? "(" : "[");
    printer->level++;
    for (size_t i = 0; i < count && run->status == EBB_OK; i++) {
        put(printer, i ? printer->comma : TEXT_OF(""));
        start_line(printer);
        (is_dict ? print_member : print_value)(printer, value.items->at[i]);
    }
    printer->level--;
    if (count)
        start_line(printer);
    put_word(printer, is_dict ? "}" : !is_tuple ? "]" : count == 1 ? ",)" : ")");
    run->depth--;
}

static void print_value(struct printer *printer, struct datum value)
{
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    char number[24];
    if (value.kind == DATUM_BOOL || value.kind == DATUM_NONE)
        put_word(printer, words[printer->is_json][value.kind == DATUM_NONE ? 2 : value.integer]);
    else if (value.kind == DATUM_INTEGER)
        put(printer, (struct text){number, (size_t)sprintf(number, "%" PRId64, value.integer)});
    else if (value.kind == DATUM_REAL)
        print_real(printer, value.real);
    else if (value.kind == DATUM_STRING)
        print_quoted(printer, value.text);
    else if (datum_is_list(value) || value.kind == DATUM_DICT)
        print_container(printer, value);
    else
        rendering_misuse(printer->run, "print", value);
}

struct text datum_text(struct rendering *run, struct datum value)
{
    if (value.kind == DATUM_STRING)
        return value.text;
    struct printer printer = {run, .comma = TEXT_OF(", "), .colon = TEXT_OF(": ")};
    if (value.kind != DATUM_UNDEFINED)
        print_value(&printer, value);
    return builder_string(&printer.out).text;
}

struct datum datum_to_json(struct rendering *run, struct datum value, struct jinja_call *call)
{
    struct printer printer = {run, .is_json = true, .comma = TEXT_OF(", "), .colon = TEXT_OF(": ")};
    printer.is_ascii = datum_is_true(call_argument(run, call, 0, "ensure_ascii"));
    struct datum indent = call_argument(run, call, 1, "indent");
    struct datum separators = call_argument(run, call, 2, "separators");
    printer.sorts_keys = datum_is_true(call_argument(run, call, 3, "sort_keys"));
    printer.has_lines = !datum_is_absent(indent);
    if (datum_is_whole(indent))
        indent = datum_operate(run, TEXT_OF("*"), datum_string(TEXT_OF(" ")), indent);
    if (printer.has_lines) {
        printer.indent = datum_text(run, indent);
        printer.comma = TEXT_OF(",");
    }
    if (!datum_is_absent(separators)) {
        printer.comma = datum_text(run, datum_item(run, separators, datum_integer(0)));
        printer.colon = datum_text(run, datum_item(run, separators, datum_integer(1)));
    }
    print_value(&printer, value);
    return builder_string(&printer.out);
}

struct datum text_format(struct rendering *run, struct text format, char mark,
                         const struct datum_list *values)
{
    struct text_builder out = {0};
    size_t used = 0;
    for (size_t i = 0; i < format.length && run->status == EBB_OK; i++) {
        char byte = format.bytes[i], next = i + 1 < format.length ? format.bytes[i + 1] : ' ';
        bool is_marked = byte == mark || (mark == '{' && byte == '}');
        bool has_value = used < values->count;
        bool is_plain = mark == '{' ? next == '}' : next == 's';
        is_plain |=
            mark == '%' && next == 'd' && has_value && values->at[used].kind == DATUM_INTEGER;
        if (!is_marked || next == byte)
            builder_add(run, &out, (struct text){format.bytes + i, 1});
        else if (is_plain && has_value)
            builder_add(run, &out, datum_text(run, values->at[used++]));
        else
            rendering_fail(run, "the format '%.*s' is not supported", TEXT_ARGUMENTS(format));
        i += is_marked;
    }
    return builder_string(&out);
}

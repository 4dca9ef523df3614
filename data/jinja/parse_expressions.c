/* Jinja's expressions, from the tightest binding to the loosest. */
#include "data/jinja/syntax.h"

static struct syntax *constant(struct jinja_parser *parser, struct datum value)
{
    struct syntax *node = parser_node(parser, SYNTAX_CONSTANT, NULL, NULL);
    node->constant = value;
    return node;
}

static struct syntax *operation(struct jinja_parser *parser, struct text sign, struct syntax *a,
                                struct syntax *b)
{
    struct syntax *node = parser_node(parser, SYNTAX_OPERATOR, a, b);
    node->name = sign;
    return node;
}

static struct syntax *parse_number(struct jinja_parser *parser)
{
    struct text text = parser->at++->text;
    json_t *number = json_loadb(text.bytes, text.length, JSON_DECODE_ANY, NULL);
    if (!number)
        parser_fail(parser, "the number %.*s is not supported", (int)text.length, text.bytes);
    struct datum value = json_is_real(number) ? datum_real(json_real_value(number))
                                              : datum_integer(json_integer_value(number));
    json_decref(number);
    return constant(parser, value);
}

/* Strings that follow one another are one. */
static struct syntax *parse_string(struct jinja_parser *parser)
{
    size_t length = 0;
    for (const struct lexeme *part = parser->at; part->kind == LEXEME_STRING; part++)
        length += part->text.length;
    char *bytes = region_alloc(parser->region, length, 1), *out = bytes;
    if (!bytes)
        return parser_out_of_memory(parser);
    for (; parser->at->kind == LEXEME_STRING; parser->at++)
        out = mempcpy(out, parser->at->text.bytes, parser->at->text.length);
    return constant(parser, datum_string((struct text){bytes, length}));
}

/* Whether a list that ends with `closing` has another member. It takes the comma or the end. */
static bool list_goes_on(struct jinja_parser *parser, bool is_first, const char *closing)
{
    if (!is_first && !parser_takes(parser, ",")) {
        parser_expect(parser, closing);
        return false;
    }
    return !parser_takes(parser, closing) && parser->status == EBB_OK;
}

static struct syntax *parse_members(struct jinja_parser *parser, enum syntax_kind kind,
                                    const char *closing)
{
    struct syntax *first = NULL, **link = &first;
    while (list_goes_on(parser, !first, closing)) {
        *link = parse_expression(parser);
        link = &(*link)->next;
        if (kind == SYNTAX_DICT) {
            parser_expect(parser, ":");
            *link = parse_expression(parser);
            link = &(*link)->next;
        }
    }
    return parser_node(parser, kind, first, NULL);
}

static struct syntax *parse_primary(struct jinja_parser *parser)
{
    if (parser->at->kind == LEXEME_STRING)
        return parse_string(parser);
    if (parser->at->kind == LEXEME_NUMBER)
        return parse_number(parser);
    if (parser_takes(parser, "true") || parser_takes(parser, "True"))
        return constant(parser, datum_bool(true));
    if (parser_takes(parser, "false") || parser_takes(parser, "False"))
        return constant(parser, datum_bool(false));
    if (parser_takes(parser, "none") || parser_takes(parser, "None"))
        return constant(parser, DATUM_OF(DATUM_NONE));
    if (parser_takes(parser, "["))
        return parse_members(parser, SYNTAX_LIST, "]");
    if (parser_takes(parser, "{"))
        return parse_members(parser, SYNTAX_DICT, "}");
    if (parser_takes(parser, "(")) {
        struct syntax *inner = parser_sees(parser, ")")
                                   ? parser_node(parser, SYNTAX_TUPLE, NULL, NULL)
                                   : parse_tuple(parser, true);
        parser_expect(parser, ")");
        return inner;
    }
    struct syntax *node = parser_node(parser, SYNTAX_NAME, NULL, NULL);
    node->name = parser_name(parser);
    return node;
}

/* After the opening parenthesis. */
static struct syntax *parse_arguments(struct jinja_parser *parser)
{
    struct syntax *first = NULL, **link = &first;
    for (; list_goes_on(parser, !first, ")"); link = &(*link)->next) {
        if (parser_sees(parser, "*") || parser_sees(parser, "**")) {
            struct text sign = parser->at++->text;
            *link = parser_node(parser, SYNTAX_SPREAD, parse_expression(parser), NULL);
            (*link)->name = sign;
        } else if (parser->at->kind == LEXEME_NAME && parser->at[1].kind == LEXEME_SIGN &&
                   text_is(parser->at[1].text, "=")) {
            struct text name = parser->at->text;
            parser->at += 2;
            *link = parser_node(parser, SYNTAX_KEYWORD, parse_expression(parser), NULL);
            (*link)->name = name;
        } else {
            *link = parse_expression(parser);
        }
    }
    return first;
}

static struct syntax *parse_bound(struct jinja_parser *parser)
{
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? NULL : parse_expression(parser);
}

static struct syntax *parse_subscript(struct jinja_parser *parser, struct syntax *subject)
{
    struct syntax *node = parser_node(parser, SYNTAX_ITEM, subject, parse_bound(parser));
    if (parser_takes(parser, ":")) {
        node->kind = SYNTAX_SLICE;
        node->c = parse_bound(parser);
        node->d = parser_takes(parser, ":") ? parse_bound(parser) : NULL;
    } else if (!node->b) {
        parser_fail(parser, "a subscript is empty");
    }
    parser_expect(parser, "]");
    return node;
}

static struct syntax *parse_postfix(struct jinja_parser *parser, struct syntax *node)
{
    for (;;) {
        if (parser_takes(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_takes(parser, "(")) {
            node = parser_node(parser, SYNTAX_CALL, node, parse_arguments(parser));
        } else if (!parser_takes(parser, ".")) {
            return node;
        } else if (parser->at->kind == LEXEME_NUMBER) {
            node = parser_node(parser, SYNTAX_ITEM, node, parse_number(parser));
        } else {
            node = parser_node(parser, SYNTAX_ATTRIBUTE, node, NULL);
            node->name = parser_name(parser);
        }
    }
}

struct syntax *parse_filter(struct jinja_parser *parser, struct syntax *subject)
{
    struct syntax *node = parser_node(parser, SYNTAX_FILTER, subject, NULL);
    node->name = parser_name(parser);
    node->b = parser_takes(parser, "(") ? parse_arguments(parser) : NULL;
    return node;
}

/* A test may have one argument without parentheses, as in "x is divisibleby 3". */
static bool sees_bare_argument(const struct jinja_parser *parser)
{
    enum lexeme_kind kind = parser->at->kind;
    if (kind == LEXEME_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and") && !parser_sees(parser, "if");
    return kind == LEXEME_STRING || kind == LEXEME_NUMBER || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static struct syntax *parse_test(struct jinja_parser *parser, struct syntax *subject)
{
    bool is_negated = parser_takes(parser, "not");
    struct syntax *node = parser_node(parser, SYNTAX_TEST, subject, NULL);
    node->name = parser_name(parser);
    if (parser_takes(parser, "("))
        node->b = parse_arguments(parser);
    else if (sees_bare_argument(parser))
        node->b = parse_postfix(parser, parse_primary(parser));
    return is_negated ? parser_node(parser, SYNTAX_NOT, node, NULL) : node;
}

/* A sign is a product with 1 or -1, which keeps the operand's type and the sign of a zero. */
static struct syntax *parse_signed(struct jinja_parser *parser)
{
    bool is_minus = parser_takes(parser, "-");
    if ((!is_minus && !parser_takes(parser, "+")) || !parser_descends(parser))
        return parse_postfix(parser, parse_primary(parser));
    struct syntax *operand = parse_signed(parser);
    parser->depth--;
    return operation(parser, (struct text){"*", 1},
                     constant(parser, datum_integer(is_minus ? -1 : 1)), operand);
}

static struct syntax *parse_filtered(struct jinja_parser *parser)
{
    for (struct syntax *node = parse_signed(parser);;) {
        if (parser_takes(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_takes(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

/* All of these group from the left, even the power. */
static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};

static bool takes_one_of(struct jinja_parser *parser, const char *const *signs, struct text *sign)
{
    *sign = parser->at->text;
    while (*signs && !parser_takes(parser, *signs))
        signs++;
    return *signs;
}

static struct syntax *parse_arithmetic(struct jinja_parser *parser, size_t level)
{
    if (level == COUNT_OF(levels))
        return parse_filtered(parser);
    struct syntax *node = parse_arithmetic(parser, level + 1);
    for (struct text sign; takes_one_of(parser, levels[level], &sign);)
        node = operation(parser, sign, node, parse_arithmetic(parser, level + 1));
    return node;
}

/* "a < b < c" is "a < b and b < c". */
static struct syntax *parse_comparison(struct jinja_parser *parser)
{
    static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    struct syntax *left = parse_arithmetic(parser, 0), *all = NULL;
    for (struct text sign;;) {
        bool is_negated = parser_sees(parser, "not") && text_is(parser->at[1].text, "in");
        parser->at += is_negated;
        if (!takes_one_of(parser, signs, &sign))
            return all ? all : left;
        struct syntax *right = parse_arithmetic(parser, 0);
        struct syntax *node = operation(parser, sign, left, right);
        node = is_negated ? parser_node(parser, SYNTAX_NOT, node, NULL) : node;
        all = all ? parser_node(parser, SYNTAX_AND, all, node) : node;
        left = right;
    }
}

static struct syntax *parse_not(struct jinja_parser *parser)
{
    if (!parser_takes(parser, "not") || !parser_descends(parser))
        return parse_comparison(parser);
    struct syntax *operand = parse_not(parser);
    parser->depth--;
    return parser_node(parser, SYNTAX_NOT, operand, NULL);
}

static struct syntax *parse_and(struct jinja_parser *parser)
{
    struct syntax *node = parse_not(parser);
    while (parser_takes(parser, "and"))
        node = parser_node(parser, SYNTAX_AND, node, parse_not(parser));
    return node;
}

static struct syntax *parse_choice(struct jinja_parser *parser, bool takes_if)
{
    if (!parser_descends(parser))
        return &parser->spare;
    struct syntax *node = parse_and(parser);
    while (parser_takes(parser, "or"))
        node = parser_node(parser, SYNTAX_OR, node, parse_and(parser));
    while (takes_if && parser_takes(parser, "if")) {
        node = parser_node(parser, SYNTAX_CHOICE, parse_choice(parser, false), node);
        node->c = parser_takes(parser, "else") ? parse_expression(parser) : NULL;
    }
    parser->depth--;
    return node;
}

struct syntax *parse_expression(struct jinja_parser *parser)
{
    return parse_choice(parser, true);
}

struct syntax *parse_tuple(struct jinja_parser *parser, bool takes_if)
{
    struct syntax *first = parse_choice(parser, takes_if);
    if (!parser_sees(parser, ","))
        return first;
    for (struct syntax *last = first;
         parser_takes(parser, ",") && !parser_sees(parser, ")") && parser->at->kind != LEXEME_CLOSE;
         last = last->next)
        last->next = parse_choice(parser, takes_if);
    return parser_node(parser, SYNTAX_TUPLE, first, NULL);
}

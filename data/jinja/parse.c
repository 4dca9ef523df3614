/* Jinja's statements, and the parser's handling of tokens. */
#include "data/jinja/syntax.h"

#define MAX_NESTING 64

/* ---- Tokens ---- */

void parser_fail(struct jinja_parser *parser, const char *format, ...)
{
    if (parser->status == EBB_OK) {
        va_list arguments;
        va_start(arguments, format);
        error_set_list(parser->error, parser->status = EBB_INVALID, format, arguments);
        va_end(arguments);
        error_prefix(parser->error, "line %u", parser->at->line);
    }
    parser->at = parser->last;
}

struct syntax *parser_out_of_memory(struct jinja_parser *parser)
{
    if (parser->status == EBB_OK)
        parser->status = fail_memory(parser->error);
    parser->at = parser->last;
    return &parser->spare;
}

struct syntax *parser_node(struct jinja_parser *parser, enum syntax_kind kind, struct syntax *a,
                           struct syntax *b)
{
    struct syntax *node = region_alloc(parser->region, 1, sizeof *node);
    if (!node)
        return parser_out_of_memory(parser);
    *node = (struct syntax){kind, parser->at->line, .a = a, .b = b};
    return node;
}

bool parser_sees(const struct jinja_parser *parser, const char *word)
{
    enum lexeme_kind kind = parser->at->kind;
    return (kind == LEXEME_NAME || kind == LEXEME_SIGN) && text_is(parser->at->text, word);
}

bool parser_takes(struct jinja_parser *parser, const char *word)
{
    bool is_there = parser_sees(parser, word);
    parser->at += is_there;
    return is_there;
}

static void fail_unexpected(struct jinja_parser *parser, const char *wanted)
{
    struct text found = parser->at->text;
    if (parser->at->kind == LEXEME_END)
        parser_fail(parser, "the template ends where it needs %s", wanted);
    else
        parser_fail(parser, "it has '%.*s' where it needs %s", (int)MIN(found.length, 40),
                    found.bytes, wanted);
}

void parser_expect(struct jinja_parser *parser, const char *word)
{
    if (!parser_takes(parser, word))
        fail_unexpected(parser, word);
}

struct text parser_name(struct jinja_parser *parser)
{
    if (parser->at->kind == LEXEME_NAME)
        return parser->at++->text;
    fail_unexpected(parser, "a name or a value");
    return parser->at->text;
}

bool parser_descends(struct jinja_parser *parser)
{
    if (parser->depth == MAX_NESTING) {
        parser_fail(parser, "it is nested more than %d deep", MAX_NESTING);
        return false;
    }
    parser->depth++;
    return true;
}

static void close_tag(struct jinja_parser *parser)
{
    if (parser->at->kind == LEXEME_CLOSE)
        parser->at++;
    else
        fail_unexpected(parser, "the end of the tag");
}

static bool takes_tag(struct jinja_parser *parser, const char *word)
{
    bool is_there = parser->at->kind == LEXEME_BLOCK && text_is(parser->at[1].text, word);
    parser->at += is_there ? 2 : 0;
    return is_there;
}

/* ---- Statements ---- */

static struct syntax *parse_statements(struct jinja_parser *parser);

/* Closes the tag that opens them. */
static struct syntax *parse_body(struct jinja_parser *parser)
{
    parser_takes(parser, ":");
    close_tag(parser);
    return parse_statements(parser);
}

static void end_block(struct jinja_parser *parser, const char *word)
{
    if (!takes_tag(parser, word)) {
        parser->at += parser->at->kind == LEXEME_BLOCK;
        fail_unexpected(parser, word);
    }
}

/* A body that no loop around it can be left from. */
static struct syntax *parse_closed_body(struct jinja_parser *parser, const char *end_word)
{
    int loops = parser->loops;
    parser->loops = 0;
    struct syntax *body = parse_body(parser);
    parser->loops = loops;
    end_block(parser, end_word);
    return body;
}

static struct syntax *parse_if(struct jinja_parser *parser)
{
    struct syntax *first, **link = &first;
    do {
        *link = parser_node(parser, SYNTAX_IF, parse_tuple(parser, true), NULL);
        (*link)->b = parse_body(parser);
        link = &(*link)->c;
    } while (takes_tag(parser, "elif"));
    if (takes_tag(parser, "else"))
        *link = parse_body(parser);
    end_block(parser, "endif");
    return first;
}

/* A name, a namespace's member, or a tuple of those. */
static struct syntax *parse_target(struct jinja_parser *parser)
{
    struct syntax *first = NULL, **link = &first;
    bool has_comma = false;
    do {
        has_comma = first;
        if (parser_takes(parser, "(") && parser_descends(parser)) {
            *link = parse_target(parser);
            parser->depth--;
            parser_expect(parser, ")");
        } else {
            *link = parser_node(parser, SYNTAX_NAME, NULL, NULL);
            (*link)->name = parser_name(parser);
        }
        if (parser_takes(parser, ".")) {
            *link = parser_node(parser, SYNTAX_ATTRIBUTE, *link, NULL);
            (*link)->name = parser_name(parser);
        }
        link = &(*link)->next;
    } while (parser_takes(parser, ","));
    return has_comma ? parser_node(parser, SYNTAX_TUPLE, first, NULL) : first;
}

static struct syntax *parse_for(struct jinja_parser *parser)
{
    struct syntax *node = parser_node(parser, SYNTAX_FOR, parse_target(parser), NULL);
    parser_expect(parser, "in");
    node->b = parse_tuple(parser, false);
    node->c = parser_takes(parser, "if") ? parse_expression(parser) : NULL;
    if (parser_sees(parser, "recursive"))
        parser_fail(parser, "a 'recursive' loop is not supported");
    parser->loops++;
    node->d = parse_body(parser);
    parser->loops--;
    node->e = takes_tag(parser, "else") ? parse_body(parser) : NULL;
    end_block(parser, "endfor");
    return node;
}

/* The text of a body, passed through any filters that the tag names. */
static struct syntax *parse_capture(struct jinja_parser *parser, bool starts_with_filter,
                                    const char *end_word)
{
    struct syntax *capture = parser_node(parser, SYNTAX_CAPTURE, NULL, NULL);
    struct syntax *value = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_takes(parser, "|"))
        value = parse_filter(parser, value);
    capture->a = parse_closed_body(parser, end_word);
    return value;
}

static struct syntax *parse_set(struct jinja_parser *parser)
{
    struct syntax *node = parser_node(parser, SYNTAX_SET, parse_target(parser), NULL);
    node->b = parser_takes(parser, "=") ? parse_tuple(parser, true)
                                        : parse_capture(parser, false, "endset");
    return node;
}

static struct syntax *parse_macro(struct jinja_parser *parser)
{
    struct syntax *node = parser_node(parser, SYNTAX_MACRO, NULL, NULL), **link = &node->a;
    node->name = parser_name(parser);
    parser_expect(parser, "(");
    for (; parser->at->kind == LEXEME_NAME; link = &(*link)->next) {
        *link = parser_node(parser, SYNTAX_NAME, NULL, NULL);
        (*link)->name = parser_name(parser);
        (*link)->a = parser_takes(parser, "=") ? parse_expression(parser) : NULL;
        if (!parser_takes(parser, ","))
            break;
    }
    parser_expect(parser, ")");
    node->b = parse_closed_body(parser, "endmacro");
    return node;
}

static struct syntax *parse_with(struct jinja_parser *parser)
{
    struct syntax *node = parser_node(parser, SYNTAX_SCOPE, NULL, NULL), **link = &node->a;
    for (; parser->at->kind == LEXEME_NAME; link = &(*link)->next) {
        *link = parser_node(parser, SYNTAX_SET, parse_target(parser), NULL);
        parser_expect(parser, "=");
        (*link)->b = parse_expression(parser);
        parser_takes(parser, ",");
    }
    *link = parse_body(parser);
    end_block(parser, "endwith");
    return node;
}

/* Up to the close of its last tag. */
static struct syntax *parse_block(struct jinja_parser *parser)
{
    struct text word = parser_name(parser);
    if (text_is(word, "if"))
        return parse_if(parser);
    if (text_is(word, "for"))
        return parse_for(parser);
    if (text_is(word, "set"))
        return parse_set(parser);
    if (text_is(word, "macro"))
        return parse_macro(parser);
    if (text_is(word, "with"))
        return parse_with(parser);
    if (text_is(word, "filter"))
        return parser_node(parser, SYNTAX_PRINT, parse_capture(parser, true, "endfilter"), NULL);
    if (text_is(word, "generation"))
        return parser_node(parser, SYNTAX_SCOPE, parse_closed_body(parser, "endgeneration"), NULL);
    bool is_break = text_is(word, "break");
    if (!is_break && !text_is(word, "continue"))
        parser_fail(parser, "the tag '%.*s' is not supported", (int)word.length, word.bytes);
    else if (!parser->loops)
        parser_fail(parser, "'%.*s' is outside a loop", (int)word.length, word.bytes);
    return parser_node(parser, is_break ? SYNTAX_BREAK : SYNTAX_CONTINUE, NULL, NULL);
}

static bool ends_statements(const struct lexeme *at)
{
    if (at->kind != LEXEME_BLOCK)
        return at->kind == LEXEME_END;
    struct text word = at[1].text;
    return text_is(word, "elif") || text_is(word, "else") ||
           (word.length > 3 && !memcmp(word.bytes, "end", 3));
}

static struct syntax *parse_statements(struct jinja_parser *parser)
{
    if (!parser_descends(parser))
        return NULL;
    struct syntax *first = NULL;
    for (struct syntax **link = &first; !ends_statements(parser->at); link = &(*link)->next) {
        const struct lexeme *start = parser->at++;
        if (start->kind == LEXEME_TEXT) {
            struct syntax *text = parser_node(parser, SYNTAX_CONSTANT, NULL, NULL);
            text->constant = datum_string(start->text);
            *link = parser_node(parser, SYNTAX_PRINT, text, NULL);
            continue;
        }
        *link = start->kind == LEXEME_BLOCK
                    ? parse_block(parser)
                    : parser_node(parser, SYNTAX_PRINT, parse_tuple(parser, true), NULL);
        close_tag(parser);
    }
    parser->depth--;
    return first;
}

/* ---- A template ---- */

static ebb_status parse_lexemes(struct jinja *jinja, const lexeme_list *lexemes, ebb_error *error)
{
    struct jinja_parser parser = {&jinja->region, lexemes->items,
                                  lexemes->items + lexemes->count - 1, .error = error};
    jinja->statements = parse_statements(&parser);
    if (parser.at != parser.last)
        parser_fail(&parser, "'%.*s' has no block to end", (int)parser.at[1].text.length,
                    parser.at[1].text.bytes);
    TRY(parser.status);
    FOR_EACH (lexeme, lexemes)
        if ((lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_STRING) &&
            !table_put(&jinja->names, fingerprint(lexeme->text.bytes, lexeme->text.length, 0), 1))
            return fail_memory(error);
    return EBB_OK;
}

ebb_status jinja_parse(struct text source, struct jinja **result, ebb_error *error)
{
    *result = NULL;
    if (source.length > JINJA_MAX_SOURCE_BYTES)
        return fail(error, EBB_INVALID, "it is longer than %s",
                    format_bytes(JINJA_MAX_SOURCE_BYTES).text);
    struct jinja *jinja = calloc(1, sizeof *jinja);
    if (!jinja)
        return fail_memory(error);
    lexeme_list lexemes = {0};
    ebb_status status = jinja_lex(source, &jinja->region, &lexemes, error);
    if (status == EBB_OK)
        status = parse_lexemes(jinja, &lexemes, error);
    vector_free(&lexemes);
    if (status == EBB_OK)
        *result = jinja;
    else
        jinja_free(jinja);
    return status;
}

void jinja_free(struct jinja *jinja)
{
    if (!jinja)
        return;
    region_free(&jinja->region);
    table_free(&jinja->names);
    free(jinja);
}

bool jinja_mentions(const struct jinja *jinja, const char *name)
{
    return table_get(&jinja->names, fingerprint(name, strlen(name), 0), NULL);
}

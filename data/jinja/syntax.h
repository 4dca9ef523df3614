/* A parsed template, and what the two halves of the parser share. */
#ifndef DATA_JINJA_SYNTAX_H
#define DATA_JINJA_SYNTAX_H

#include "base/table.h"
#include "data/jinja/lexer.h"
#include "data/jinja/value.h"

/* Each comment gives the members that the kind uses. A list is linked through `next`. */
enum syntax_kind {
    SYNTAX_CONSTANT,  /* constant */
    SYNTAX_NAME,      /* name; as a macro's parameter, with the default a */
    SYNTAX_LIST,      /* the list a */
    SYNTAX_TUPLE,     /* the list a */
    SYNTAX_DICT,      /* the list a, of keys and values in turn */
    SYNTAX_ATTRIBUTE, /* a.name */
    SYNTAX_ITEM,      /* a[b] */
    SYNTAX_SLICE,     /* a[b:c:d] */
    SYNTAX_CALL,      /* a(the list b) */
    SYNTAX_KEYWORD,   /* name=a, in such a list */
    SYNTAX_SPREAD,    /* *a or **a, in such a list; the name is the sign */
    SYNTAX_FILTER,    /* a | name(the list b) */
    SYNTAX_TEST,      /* a is name(the list b) */
    SYNTAX_NOT,       /* not a */
    SYNTAX_AND,       /* a and b */
    SYNTAX_OR,        /* a or b */
    SYNTAX_OPERATOR,  /* a name b */
    SYNTAX_CHOICE,    /* b if a else c */
    SYNTAX_CAPTURE,   /* the text that the statements a print */

    SYNTAX_PRINT, /* a */
    SYNTAX_IF,    /* if a, the statements b, or else the statements c */
    SYNTAX_FOR,   /* for a in b if c, the statements d, or else the statements e */
    SYNTAX_SET,   /* a = b */
    SYNTAX_MACRO, /* name(the list a), with the statements b */
    SYNTAX_SCOPE, /* the statements a, whose variables end with them */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE,
};

struct syntax {
    enum syntax_kind kind;
    uint32_t line;
    struct text name;
    struct datum constant;
    struct syntax *a, *b, *c, *d, *e, *next;
};

struct jinja {
    struct region region;
    struct syntax *statements;
    struct table names; /* the fingerprints of all that it mentions */
};

/* After a failure every token is LEXEME_END, so parsing winds down without checks. */
struct jinja_parser {
    struct region *region;
    const struct lexeme *at, *last;
    int depth, loops;
    struct syntax spare; /* stands in for a node that there was no memory for */
    ebb_status status;
    ebb_error *error;
};

void parser_fail(struct jinja_parser *parser, const char *format, ...) PRINTF_LIKE(2);
struct syntax *parser_out_of_memory(struct jinja_parser *parser);
struct syntax *parser_node(struct jinja_parser *parser, enum syntax_kind kind, struct syntax *a,
                           struct syntax *b);

/* Whether the next token is that sign or name. The second takes it if so, and the third must. */
bool parser_sees(const struct jinja_parser *parser, const char *word);
bool parser_takes(struct jinja_parser *parser, const char *word);
void parser_expect(struct jinja_parser *parser, const char *word);
struct text parser_name(struct jinja_parser *parser);

/* Counts a level of nesting. If it returns true, the caller decrements `depth` afterwards. */
bool parser_descends(struct jinja_parser *parser);

struct syntax *parse_expression(struct jinja_parser *parser);

/* Expressions with commas make a tuple. Without `takes_if`, "if" ends them. */
struct syntax *parse_tuple(struct jinja_parser *parser, bool takes_if);

/* One filter, after its bar. */
struct syntax *parse_filter(struct jinja_parser *parser, struct syntax *subject);

#endif

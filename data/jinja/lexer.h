/* Cuts a template into text and the tokens of its tags, with trim_blocks and lstrip_blocks on. */
#ifndef DATA_JINJA_LEXER_H
#define DATA_JINJA_LEXER_H

#include "base/region.h"
#include "data/text/reader.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_OUTPUT, /* {{ */
    LEXEME_BLOCK,  /* {% */
    LEXEME_CLOSE,  /* of either */
    LEXEME_NAME,
    LEXEME_STRING, /* with its escapes resolved */
    LEXEME_NUMBER,
    LEXEME_SIGN,
};

struct lexeme {
    enum lexeme_kind kind;
    uint32_t line;
    struct text text; /* in the region */
};

typedef VECTOR(struct lexeme) lexeme_list;

/* The last one is LEXEME_END. The caller frees the list whatever happens. */
ebb_status jinja_lex(struct text source, struct region *region, lexeme_list *lexemes,
                     ebb_error *error);

static inline bool text_is(struct text text, const char *word)
{
    return text.length == strlen(word) && !memcmp(text.bytes, word, text.length);
}

/* Python's isspace(), which takes the four separators too. */
static inline bool is_python_space(int32_t character)
{
    return character_is_space(character) || (character >= 0x1c && character <= 0x1f);
}

#endif

#include "data/jinja/lexer.h"

#include <ctype.h>
#include <utf8proc.h>

struct lexer {
    const char *start, *at, *end; /* a zero lies at the end, and nowhere before */
    const char *counted;          /* how far `line` has been counted */
    uint32_t line;
    struct region *region;
    lexeme_list *lexemes;
    ebb_error *error;
};

static uint32_t current_line(struct lexer *lexer)
{
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->line += *lexer->counted == '\n';
    return lexer->line;
}

static ebb_status fail_here(struct lexer *lexer, const char *cause)
{
    return fail(lexer->error, EBB_INVALID, "line %u: %s", current_line(lexer), cause);
}

static ebb_status add(struct lexer *lexer, enum lexeme_kind kind, const char *bytes, size_t length)
{
    struct lexeme lexeme = {kind, current_line(lexer), {bytes, length}};
    return vector_push(lexer->lexemes, lexeme) ? EBB_OK : fail_memory(lexer->error);
}

static ebb_status take(struct lexer *lexer, enum lexeme_kind kind, size_t length)
{
    TRY(add(lexer, kind, lexer->at, length));
    lexer->at += length;
    return EBB_OK;
}

static const char *past_spaces(const char *at, const char *end)
{
    return text_trimmed_left((struct text){at, (size_t)(end - at)}).bytes;
}

/* Takes the text before the tag at `tag`, less the spaces that the tag strips. */
static ebb_status take_text(struct lexer *lexer, const char *tag)
{
    struct text text = {lexer->at, (size_t)(tag - lexer->at)};
    if (tag < lexer->end && tag[2] == '-') {
        text = text_trimmed_right(text);
    } else if (tag < lexer->end && tag[2] != '+' && tag[1] != '{') {
        const char *line_end = memrchr(text.bytes, '\n', text.length);
        const char *line = line_end ? line_end + 1 : text.bytes;
        if ((line == lexer->start || line[-1] == '\n') && past_spaces(line, tag) == tag)
            text.length = (size_t)(line - text.bytes);
    }
    TRY(text.length ? add(lexer, LEXEME_TEXT, text.bytes, text.length) : EBB_OK);
    lexer->at = tag;
    return EBB_OK;
}

/* What follows the end of a tag at `at` and the spaces that it strips, or NULL if none is there. */
static const char *past_closing(const struct lexer *lexer, const char *at, char kind)
{
    char control = *at == '-' || (*at == '+' && kind != '}') ? *at++ : 0;
    if (at[0] != kind || at[1] != '}')
        return NULL;
    at += 2;
    if (control == '-')
        return past_spaces(at, lexer->end);
    return at + (!control && kind != '}' && *at == '\n');
}

/* `*at` follows the backslash. Gives -1 for an escape that is not valid, and -2 for a line end. */
static int32_t read_escape(const char **at)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char first = **at, digits[9] = {0};
    const char *letter = strchr(letters, first);
    if (letter || first == '\n') {
        ++*at;
        return letter ? meanings[letter - letters] : -2;
    }
    size_t count = first == 'x' ? 2 : first == 'u' ? 4 : first == 'U' ? 8 : 0;
    bool is_octal = first >= '0' && first <= '7';
    if (!count && !is_octal)
        return first == 'N' ? -1 : '\\';
    *at += !is_octal;
    size_t taken = 0;
    while (is_octal ? taken < 3 && **at >= '0' && **at <= '7'
                    : taken < count && isxdigit((unsigned char)**at))
        digits[taken++] = *(*at)++;
    long code = strtol(digits, NULL, is_octal ? 8 : 16);
    return taken >= count && code <= 0x10ffff && utf8proc_codepoint_valid((int32_t)code)
               ? (int32_t)code
               : -1;
}

static ebb_status take_string(struct lexer *lexer)
{
    const char *at = lexer->at + 1, *closing = at;
    while (*closing && *closing != *lexer->at)
        closing += closing[0] == '\\' && closing[1] ? 2 : 1;
    if (!*closing)
        return fail_here(lexer, "a string has no end");
    char *bytes = region_alloc(lexer->region, (size_t)(closing - at) + 1, 1), *out = bytes;
    if (!bytes)
        return fail_memory(lexer->error);
    while (at < closing) {
        if (*at++ != '\\') {
            *out++ = at[-1];
            continue;
        }
        int32_t code = read_escape(&at);
        if (code == -1)
            return fail_here(lexer, "a string has an escape that is not supported");
        out += code < 0 ? 0 : utf8proc_encode_char(code, (uint8_t *)out);
    }
    TRY(add(lexer, LEXEME_STRING, bytes, (size_t)(out - bytes)));
    lexer->at = closing + 1;
    return EBB_OK;
}

static size_t number_length(const char *start)
{
    static const char digits[] = "0123456789";
    const char *at = start + strspn(start, digits);
    if (start[-1] == '.') /* as in list.0.1 */
        return (size_t)(at - start);
    if (*at == '.' && isdigit((unsigned char)at[1]))
        at += 1 + strspn(at + 1, digits);
    if (*at == 'e' || *at == 'E') {
        const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
        at = isdigit((unsigned char)*exponent) ? exponent + strspn(exponent, digits) : at;
    }
    return (size_t)(at - start);
}

static bool is_in_name(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_' || (byte & 0x80);
}

static ebb_status take_token(struct lexer *lexer)
{
    const char *at = lexer->at;
    if (*at == '"' || *at == '\'')
        return take_string(lexer);
    if (isdigit((unsigned char)*at))
        return take(lexer, LEXEME_NUMBER, number_length(at));
    size_t length = 0;
    while (is_in_name(at[length]))
        length++;
    if (length)
        return take(lexer, LEXEME_NAME, length);
    bool is_pair = (at[1] == '=' && strchr("=!<>", *at)) || (at[1] == *at && strchr("/*", *at));
    return take(lexer, LEXEME_SIGN, 1 + (size_t)is_pair);
}

/* Inside a dictionary's braces, "}}" does not end the tag. */
static ebb_status take_code(struct lexer *lexer, char kind)
{
    for (int braces = 0;;) {
        lexer->at = past_spaces(lexer->at, lexer->end);
        if (lexer->at == lexer->end)
            return fail_here(lexer, "a tag has no end");
        const char *next = braces > 0 ? NULL : past_closing(lexer, lexer->at, kind);
        if (next) {
            TRY(add(lexer, LEXEME_CLOSE, kind == '%' ? "%}" : "}}", 2));
            lexer->at = next;
            return EBB_OK;
        }
        braces += (*lexer->at == '{') - (*lexer->at == '}');
        TRY(take_token(lexer));
    }
}

static const char *tag_contents(const char *tag)
{
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* What follows the tag, if it is a block of that one word; or NULL. */
static const char *past_word_tag(const struct lexer *lexer, const char *tag, const char *word)
{
    const char *at = past_spaces(tag_contents(tag), lexer->end);
    if (tag[1] != '%' || strncmp(at, word, strlen(word)) != 0)
        return NULL;
    return past_closing(lexer, past_spaces(at + strlen(word), lexer->end), '%');
}

static ebb_status take_raw(struct lexer *lexer, const char *body)
{
    const char *closing = strstr(lexer->at, "%}");
    lexer->at = closing[-1] == '-' ? body : closing + 2; /* trim_blocks leaves this tag alone */
    for (const char *tag = lexer->at; (tag = strstr(tag, "{%")); tag++) {
        const char *next = past_word_tag(lexer, tag, "endraw");
        if (next) {
            TRY(take_text(lexer, tag));
            lexer->at = next;
            return EBB_OK;
        }
    }
    return fail_here(lexer, "'raw' has no 'endraw'");
}

static ebb_status take_tag(struct lexer *lexer)
{
    const char *tag = lexer->at, *contents = tag_contents(tag);
    if (tag[1] == '#') {
        const char *closing = strstr(contents, "#}");
        if (!closing)
            return fail_here(lexer, "a comment has no end");
        closing -= closing > contents && (closing[-1] == '-' || closing[-1] == '+');
        lexer->at = past_closing(lexer, closing, '#');
        return EBB_OK;
    }
    const char *body = past_word_tag(lexer, tag, "raw");
    if (body)
        return take_raw(lexer, body);
    TRY(take(lexer, tag[1] == '%' ? LEXEME_BLOCK : LEXEME_OUTPUT, (size_t)(contents - tag)));
    return take_code(lexer, tag[1] == '%' ? '%' : '}');
}

/* As Jinja does, this makes every line end "\n", and drops the last. */
static ebb_status copy_source(struct lexer *lexer, struct text source)
{
    char *copy = region_alloc(lexer->region, source.length + 1, 1), *out = copy;
    if (!copy)
        return fail_memory(lexer->error);
    for (size_t i = 0; i < source.length;) {
        int32_t code;
        const char *at = source.bytes + i;
        ptrdiff_t length =
            utf8proc_iterate((const uint8_t *)at, (ptrdiff_t)(source.length - i), &code);
        if (length <= 0 || !code)
            return fail(lexer->error, EBB_INVALID, "it is not UTF-8 text");
        if (code != '\n' || !i || at[-1] != '\r')
            out = mempcpy(out, code == '\r' ? "\n" : at, (size_t)length);
        i += (size_t)length;
    }
    out -= out > copy && out[-1] == '\n';
    *out = '\0';
    lexer->start = lexer->at = lexer->counted = copy;
    lexer->end = out;
    return EBB_OK;
}

ebb_status jinja_lex(struct text source, struct region *region, lexeme_list *lexemes,
                     ebb_error *error)
{
    struct lexer lexer = {.line = 1, .region = region, .lexemes = lexemes, .error = error};
    TRY(copy_source(&lexer, source));
    while (lexer.at < lexer.end) {
        const char *tag = lexer.at;
        while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
            tag++;
        TRY(take_text(&lexer, tag));
        if (*tag)
            TRY(take_tag(&lexer));
    }
    return add(&lexer, LEXEME_END, "", 0);
}

/* XML through expat. A file that declares an entity is refused, so none is ever expanded. */
#include "data/boxes/markup.h"

#include <expat.h>
#include <string.h>

#define PIECE_BYTES 65536

struct parsing {
    XML_Parser parser;
    markup_visitor *visit;
    void *context;
    int depth;
    bool is_stopped;
    struct markup_fault fault;
};

/* Newer releases of expat prefer a 64-bit call, which Debian 12's lacks. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
static unsigned line_of(const struct parsing *parsing)
{
    return (unsigned)XML_GetCurrentLineNumber(parsing->parser);
}
#pragma GCC diagnostic pop

static void stop(struct parsing *parsing, const char *cause)
{
    if (parsing->is_stopped)
        return;
    parsing->is_stopped = true;
    parsing->fault = (struct markup_fault){cause, line_of(parsing)};
    XML_StopParser(parsing->parser, XML_FALSE);
}

/* expat may call once more after it has been stopped. */
static void tell(struct parsing *parsing, enum markup_kind kind, const char *text, size_t length)
{
    struct markup_event event = {kind, text, length, line_of(parsing), parsing->depth};
    if (!parsing->is_stopped && !parsing->visit(parsing->context, &event))
        stop(parsing, NULL);
}

static void on_open(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    struct parsing *parsing = context;
    if (parsing->depth == MAX_MARKUP_DEPTH)
        stop(parsing, "it is past the limit of 32 levels");
    tell(parsing, MARKUP_OPEN, name, strlen(name));
    parsing->depth++;
}

static void on_close(void *context, const char *name)
{
    struct parsing *parsing = context;
    parsing->depth--;
    tell(parsing, MARKUP_CLOSE, name, strlen(name));
}

static void on_text(void *parsing, const char *text, int length)
{
    tell(parsing, MARKUP_TEXT, text, (size_t)length);
}

static void on_entity(void *parsing, const char *name, int is_parameter, const char *value,
                      int length, const char *base, const char *system, const char *public,
                      const char *notation)
{
    (void)name, (void)is_parameter, (void)value, (void)length;
    (void)base, (void)system, (void)public, (void)notation;
    stop(parsing, "it declares an entity, and entities are never expanded");
}

static void on_skipped_entity(void *parsing, const char *name, int is_parameter)
{
    (void)name, (void)is_parameter;
    stop(parsing, "it uses an entity, and entities are never expanded");
}

/* `encoding` is NULL for the one that the file declares. */
static enum XML_Error parse_as(const char *encoding, const char *bytes, size_t length,
                               struct parsing *parsing)
{
    XML_Parser parser = parsing->parser = XML_ParserCreate(encoding);
    if (!parser)
        return XML_ERROR_NO_MEMORY;
    XML_SetUserData(parser, parsing);
    XML_SetElementHandler(parser, on_open, on_close);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetEntityDeclHandler(parser, on_entity);
    XML_SetSkippedEntityHandler(parser, on_skipped_entity);
    for (size_t piece;; bytes += piece, length -= piece) {
        piece = length < PIECE_BYTES ? length : PIECE_BYTES;
        if (XML_Parse(parser, bytes, (int)piece, piece == length) != XML_STATUS_OK ||
            piece == length)
            break;
    }
    enum XML_Error code = parsing->is_stopped ? XML_ERROR_NONE : XML_GetErrorCode(parser);
    if (code != XML_ERROR_NONE)
        parsing->fault = (struct markup_fault){XML_ErrorString(code), line_of(parsing)};
    XML_ParserFree(parser);
    return code;
}

static struct markup_fault parse(const char *bytes, size_t length, markup_visitor *visit,
                                 void *context)
{
    struct parsing parsing = {NULL, visit, context};
    enum XML_Error code = parse_as(NULL, bytes, length, &parsing);
    /* Scripts declare "utf8" or a code page, which expat lacks, and mostly write UTF-8 or ASCII. */
    if (code == XML_ERROR_UNKNOWN_ENCODING) {
        parsing = (struct parsing){NULL, visit, context};
        code = parse_as("UTF-8", bytes, length, &parsing);
    }
    parsing.fault.is_of_memory = code == XML_ERROR_NO_MEMORY;
    return parsing.fault;
}

__attribute__((visibility("default"))) const struct markup_parser ebb_xml = {parse};

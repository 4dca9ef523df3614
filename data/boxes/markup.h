/* XML and YAML as a stream of events. Their parsers are modules, which offer these interfaces. */
#ifndef DATA_BOXES_MARKUP_H
#define DATA_BOXES_MARKUP_H

#include <stdbool.h>
#include <stddef.h>

#define XML_SYMBOL "ebb_xml"
#define YAML_SYMBOL "ebb_yaml"

#define MAX_MARKUP_DEPTH 32

enum markup_kind {
    MARKUP_OPEN,  /* an XML element, whose name is the text; or a YAML mapping */
    MARKUP_LIST,  /* opens a YAML sequence */
    MARKUP_CLOSE, /* either of those */
    MARKUP_TEXT,  /* a YAML scalar, or a piece of an element's text */
    MARKUP_ALIAS, /* of YAML, which is never followed */
};

struct markup_event {
    enum markup_kind kind;
    const char *text; /* UTF-8, without a terminator */
    size_t length;
    unsigned line;
    int depth; /* how many are open around it. An element's close has the depth of its opening */
};

/* Returns false to stop. */
typedef bool markup_visitor(void *context, const struct markup_event *event);

struct markup_fault {
    const char *cause; /* static; NULL if there is none */
    unsigned line;
    bool is_of_memory;
};

struct markup_parser {
    /* Being stopped is no fault. */
    struct markup_fault (*parse)(const char *bytes, size_t length, markup_visitor *visit,
                                 void *context);
};

#endif

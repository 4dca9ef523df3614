/* The first document of a YAML file, through libyaml. */
#include "data/boxes/markup.h"

#include <yaml.h>

/* False for an event that is of no interest. */
static bool translate(const yaml_event_t *theirs, struct markup_event *event)
{
    switch (theirs->type) {
    case YAML_MAPPING_START_EVENT:
        event->kind = MARKUP_OPEN;
        return true;
    case YAML_SEQUENCE_START_EVENT:
        event->kind = MARKUP_LIST;
        return true;
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
        event->kind = MARKUP_CLOSE;
        event->depth--;
        return true;
    case YAML_SCALAR_EVENT:
        event->kind = MARKUP_TEXT;
        event->text = (const char *)theirs->data.scalar.value;
        event->length = theirs->data.scalar.length;
        return true;
    case YAML_ALIAS_EVENT:
        event->kind = MARKUP_ALIAS;
        return true;
    default:
        return false;
    }
}

static struct markup_fault tell_events(yaml_parser_t *parser, markup_visitor *visit, void *context)
{
    for (int depth = 0;;) {
        yaml_event_t theirs;
        if (!yaml_parser_parse(parser, &theirs))
            return (struct markup_fault){parser->problem ? parser->problem : "it cannot be parsed",
                                         (unsigned)parser->problem_mark.line + 1,
                                         parser->error == YAML_MEMORY_ERROR};
        struct markup_event event = {
            .text = "", .line = (unsigned)theirs.start_mark.line + 1, .depth = depth};
        bool is_last =
            theirs.type == YAML_DOCUMENT_END_EVENT || theirs.type == YAML_STREAM_END_EVENT;
        if (translate(&theirs, &event)) {
            is_last = !visit(context, &event);
            depth = event.depth + (event.kind == MARKUP_OPEN || event.kind == MARKUP_LIST);
        }
        yaml_event_delete(&theirs);
        if (depth > MAX_MARKUP_DEPTH)
            return (struct markup_fault){"it is past the limit of 32 levels", event.line};
        if (is_last)
            return (struct markup_fault){0};
    }
}

static struct markup_fault parse(const char *bytes, size_t length, markup_visitor *visit,
                                 void *context)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return (struct markup_fault){.is_of_memory = true};
    yaml_parser_set_input_string(&parser, (const unsigned char *)bytes, length);
    struct markup_fault fault = tell_events(&parser, visit, context);
    yaml_parser_delete(&parser);
    return fault;
}

__attribute__((visibility("default"))) const struct markup_parser ebb_yaml = {parse};

/* The readers of the formats, and what they share. A `file` is one of the folder's documents. */
#ifndef DATA_BOXES_READERS_H
#define DATA_BOXES_READERS_H

#include "data/boxes/annotations.h"
#include "data/boxes/markup.h"
#include "data/module.h"

/* Of a line of a list or of labels. A polygon's may be long. */
#define MAX_LINE_BYTES (1 << 20)

/* So many are read at any budget, so that a model can be fitted to the classes and be sized. */
#define FEW_BOXES 16384

ebb_status voc_read(struct annotations *annotations, ebb_error *error);
ebb_status yolo_read(struct annotations *annotations, ebb_error *error);
ebb_status coco_read(struct annotations *annotations, ebb_error *error);

/* These look at a file's start. A file that cannot be read is none. */
bool voc_is_file(const char *path);
bool coco_is_file(const char *path, bool is_given); /* one that the user names needs less proof */
enum yolo_evidence { YOLO_NOT, YOLO_EMPTY, YOLO_ROWS };
enum yolo_evidence yolo_evidence(const char *path);

/* Whether the document lists classes, one a line. */
bool yolo_is_class_list(const char *name);

/* Reads the document of that name as data.yaml. If it was given, lists the photos that it names. */
ebb_status yolo_read_config(struct annotations *annotations, const char *name, ebb_error *error);

/* Sets each photo's split, once it has its record. */
ebb_status splits_assign(struct annotations *annotations, ebb_error *error);

/* ---- For those ---- */

static inline const char *document_name(const struct annotations *annotations, uint32_t file)
{
    return annotations->folder->documents.items[file];
}

/* Up to `capacity` - 1 of a file's first bytes, with a terminator. */
void document_head(const char *path, char *head, size_t capacity);

/* Takes a line without the spaces around it, and with a terminator. It is not empty. */
typedef ebb_status line_visitor(void *context, char *line, unsigned number, ebb_error *error);
ebb_status document_visit_lines(const char *path, line_visitor *visit, void *context,
                                ebb_error *error);

/* Parses a whole file of up to `most_bytes`. A visitor that stops it keeps its own failure. */
ebb_status document_parse(const char *path, struct module *module, const struct module_name *name,
                          uint64_t most_bytes, markup_visitor *visit, void *context,
                          ebb_error *error);

/* The photo of the document's own stem. `suffix` may be NULL. */
struct photo_match document_photo(const struct annotations *annotations, uint32_t file,
                                  const char *suffix);

/*
 * Calls `read` for each document with that suffix. Faults in some do not stop the others from being
 * read, so that one message names several. `must_match` says that others in the document's folder
 * have their photos in the very folder that answers to it, so that one elsewhere is another photo.
 */
typedef ebb_status document_reader(void *context, uint32_t file, bool must_match, ebb_error *error);
ebb_status documents_read(struct annotations *annotations, const char *suffix,
                          document_reader *read, void *context, ebb_error *error);

/* Fills in the record's photo and score, and refuses a match that is a guess. */
ebb_status record_set_photo(const struct annotations *annotations, struct record *record,
                            struct photo_match match, ebb_error *error);

/* The label of a class, which is added if it is new. Its name is UTF-8. The message has no place.
 */
ebb_status annotations_label(struct annotations *annotations, const char *name, uint16_t *label,
                             ebb_error *error);

ebb_status annotations_add_box(struct annotations *annotations, const struct stated_box *box,
                               ebb_error *error);

#endif

/* What the readers of annotations share: reading small files, and adding what they say. */
#include "data/boxes/readers.h"

#include "base/sizes.h"

#include <stdio.h>

#define MAX_NAMED_FAULTS 5

struct photo_path annotations_place(const struct annotations *annotations, uint32_t file,
                                    uint32_t line)
{
    struct photo_path place = folder_path(annotations->folder, document_name(annotations, file));
    size_t length = strlen(place.text);
    if (line)
        snprintf(place.text + length, sizeof place.text - length, ", line %u", line);
    return place;
}

void document_head(const char *path, char *head, size_t capacity)
{
    struct file file;
    size_t bytes = 0;
    if (file_open(path, &file, NULL) == EBB_OK) {
        bytes = MIN(file.bytes, capacity - 1);
        bytes = file_read(&file, 0, head, bytes, NULL) == EBB_OK ? bytes : 0;
        file_drop_cache(&file, 0, capacity);
        file_close(&file);
    }
    /* Without its zeros, the ASCII in a file of UTF-16 can be searched as well. */
    size_t kept = 0;
    for (size_t i = 0; i < bytes; i++)
        if (head[i])
            head[kept++] = head[i];
    head[kept] = '\0';
}

ebb_status document_visit_lines(const char *path, line_visitor *visit, void *context,
                                ebb_error *error)
{
    struct text_reader reader;
    ebb_status status = text_reader_open(&reader, path, error);
    for (unsigned number = 1; status == EBB_OK; number++) {
        struct text line;
        status = text_reader_line(&reader, MAX_LINE_BYTES, &line, error);
        if (status != EBB_OK || !line.length)
            break;
        line = text_trimmed_right(text_trimmed_left(text_without_bom(line)));
        if (!line.length)
            continue;
        char *copy = strndup(line.bytes, line.length);
        if (!copy) {
            status = fail_memory(error);
            break;
        }
        status = strlen(copy) == line.length
                     ? visit(context, copy, number, error)
                     : fail(error, EBB_INVALID, "it has a zero byte. Save the file as UTF-8 text");
        free(copy);
        if (status == EBB_INVALID)
            error_prefix(error, "%s, line %u", path, number);
    }
    text_reader_close(&reader);
    return status;
}

static ebb_status parse_file(const struct file *file, const struct markup_parser *parser,
                             const char *format, markup_visitor *visit, void *context,
                             ebb_error *error)
{
    char *bytes = malloc(file->bytes + 1);
    if (!bytes)
        return fail_memory(error);
    struct markup_fault fault = {0};
    ebb_status status = file_read(file, 0, bytes, file->bytes, error);
    file_drop_cache(file, 0, file->bytes);
    if (status == EBB_OK)
        fault = parser->parse(bytes, file->bytes, visit, context);
    free(bytes);
    if (fault.is_of_memory)
        return fail_memory(error);
    return fault.cause ? fail(error, EBB_INVALID, "%s, line %u cannot be read as %s: %s",
                              file->name, fault.line, format, fault.cause)
                       : status;
}

ebb_status document_parse(const char *path, struct module *module, const struct module_name *name,
                          uint64_t most_bytes, markup_visitor *visit, void *context,
                          ebb_error *error)
{
    TRY(module_load(module, name, path, error));
    struct file file;
    TRY(file_open(path, &file, error));
    ebb_status status =
        file.bytes <= most_bytes
            ? parse_file(&file, module->interface, name->format, visit, context, error)
            : fail(error, EBB_INVALID, "%s is past the limit of %s for such a file", path,
                   format_bytes(most_bytes).text);
    file_close(&file);
    return status;
}

struct photo_match document_photo(const struct annotations *annotations, uint32_t file,
                                  const char *suffix)
{
    const char *name = document_name(annotations, file);
    struct photo_query query = {path_stem(name), suffix, path_whereabouts(name), true};
    return photo_index_find(&annotations->index, &query);
}

static ebb_status read_each(struct annotations *annotations, const char *suffix,
                            const struct table *matched, document_reader *read, void *context,
                            ebb_error *error)
{
    size_t faults = 0;
    ebb_error named = {0};
    for (uint32_t file = 0; file < annotations->folder->documents.count; file++) {
        const char *name = document_name(annotations, file);
        if (!path_has_suffix(name, suffix))
            continue;
        ebb_error cause;
        ebb_status status =
            read(context, file, table_get(matched, path_folder_key(name), NULL), &cause);
        if (status != EBB_OK && status != EBB_INVALID)
            return fail(error, status, "%s", cause.message);
        if (status != EBB_OK && !strstr(named.message, cause.message) &&
            ++faults <= MAX_NAMED_FAULTS)
            error_append(&named, "%s%s", faults > 1 ? "; " : "", cause.message);
    }
    if (faults > MAX_NAMED_FAULTS)
        error_append(&named, "; and faults in %zu more", faults - MAX_NAMED_FAULTS);
    return faults ? fail(error, EBB_INVALID, "%s", named.message) : EBB_OK;
}

ebb_status documents_read(struct annotations *annotations, const char *suffix,
                          document_reader *read, void *context, ebb_error *error)
{
    struct table matched = {0};
    ebb_status status = EBB_OK;
    for (uint32_t file = 0; status == EBB_OK && file < annotations->folder->documents.count;
         file++) {
        const char *name = document_name(annotations, file);
        if (path_has_suffix(name, suffix) && !table_get(&matched, path_folder_key(name), NULL) &&
            document_photo(annotations, file, NULL).score >= SCORE_OF_SAME_FOLDERS &&
            !table_put(&matched, path_folder_key(name), 0))
            status = fail_memory(error);
    }
    if (status == EBB_OK)
        status = read_each(annotations, suffix, &matched, read, context, error);
    table_free(&matched);
    return status;
}

ebb_status record_set_photo(const struct annotations *annotations, struct record *record,
                            struct photo_match match, ebb_error *error)
{
    const struct photo_folder *folder = annotations->folder;
    if (match.rival != NO_PHOTO)
        return fail(error, EBB_INVALID, "%s may mean %s or %s. Rename or remove one of the two",
                    annotations_place(annotations, record->file, record->line).text,
                    folder_path(folder, folder->photos.items[match.photo].name).text,
                    folder_path(folder, folder->photos.items[match.rival].name).text);
    record->photo = match.photo;
    record->score = (uint8_t)match.score;
    return EBB_OK;
}

ebb_status annotations_label(struct annotations *annotations, const char *name, uint16_t *label,
                             ebb_error *error)
{
    struct text text = text_trimmed_right(text_trimmed_left((struct text){name, strlen(name)}));
    uint64_t key = fingerprint(text.bytes, text.length, 0), number = annotations->classes.count;
    if (!table_get(&annotations->labels, key, &number)) {
        if (!text.length || text.length > MAX_CLASS_NAME_BYTES)
            return fail(error, EBB_INVALID, "a class needs a name, of at most %d bytes",
                        MAX_CLASS_NAME_BYTES);
        if (number == MAX_BOX_CLASSES)
            return fail(error, EBB_INVALID, "the class '%s' is past the limit of %d classes", name,
                        MAX_BOX_CLASSES);
        const char *copy =
            region_format(&annotations->folder->region, "%.*s", (int)text.length, text.bytes);
        if (!copy || !vector_push(&annotations->classes, copy) ||
            !vector_push(&annotations->numbers, NO_NUMBER) ||
            !table_put(&annotations->labels, key, number))
            return fail_memory(error);
    }
    *label = (uint16_t)number;
    return EBB_OK;
}

/* Past the room, boxes are only counted, so that the refusal can name a budget that will do. */
ebb_status annotations_add_box(struct annotations *annotations, const struct stated_box *box,
                               ebb_error *error)
{
    annotations->unkept_boxes +=
        annotations->unkept_boxes ||
        (annotations->boxes.count >= FEW_BOXES &&
         annotations_bytes(annotations) + folder_bytes(annotations->folder) >
             annotations->request->room_bytes);
    return annotations->unkept_boxes || vector_push(&annotations->boxes, *box) ? EBB_OK
                                                                               : fail_memory(error);
}

uint64_t annotations_bytes(const struct annotations *annotations)
{
    return (annotations->boxes.count + annotations->unkept_boxes) * BYTES_PER_BOX +
           (annotations->records.count + annotations->folder->photos.count) * 4 *
               sizeof(struct record);
}

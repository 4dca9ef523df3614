#include "model/formats/tokenizer_files.h"

#include "model/formats/gguf/container.h"
#include "model/formats/onnx/fields.h"
#include "model/formats/onnx/wire.h"

#include <ebbtrain/data.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The tag of the IR version, which an ONNX file starts with, and no text does. */
#define ONNX_FIRST_BYTE 0x08

static bool find_value(struct wire *wire, const struct field *entry, const char *key,
                       struct file_part *part)
{
    bool has_key = false;
    for (struct field field = fields_of(entry); wire_next(wire, &field);) {
        if (field.number == ENTRY_KEY && field.type == PB_WT_STRING)
            has_key =
                field.end - field.offset == strlen(key) && !strcmp(wire_text(wire, &field), key);
        if (field.number == ENTRY_VALUE) {
            part->offset = field.offset;
            part->bytes = field.end - field.offset;
        }
    }
    return has_key && wire_is_good(wire);
}

static bool find_in_onnx(const struct file *file, const char *name, struct file_part *part)
{
    char key[64];
    snprintf(key, sizeof key, CARRIED_FILE_PREFIX "%s", name);
    struct wire wire = wire_open(*file, NULL);
    struct field whole = {.type = PB_WT_STRING, .end = file->bytes};
    bool is_found = false;
    for (struct field field = fields_of(&whole); !is_found && wire_next(&wire, &field);)
        is_found = field.number == MODEL_METADATA && field.type == PB_WT_STRING &&
                   find_value(&wire, &field, key, part);
    wire_close(&wire);
    return is_found;
}

/* The first `length` bytes of `folder` end in a slash, or are none. */
static bool find_whole(const char *folder, size_t length, const char *name, struct file_part *part)
{
    struct stat about;
    if (snprintf(part->path, PATH_MAX, "%.*s%s", (int)length, folder, name) >= PATH_MAX ||
        stat(part->path, &about) != 0)
        return false;
    part->offset = 0;
    part->bytes = (uint64_t)about.st_size;
    return true;
}

bool tokenizer_files_find(const char *source, const char *name, struct file_part *part)
{
    struct stat about;
    if (stat(source, &about) != 0 || gguf_has_magic(source))
        return false;
    if (S_ISDIR(about.st_mode)) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s%s", source,
                 model_name_ends_with(source, "/") ? "" : "/");
        return find_whole(folder, strlen(folder), name, part);
    }
    struct file file;
    char first = 0;
    bool is_onnx = !file_open(source, &file, NULL) && !file_read(&file, 0, &first, 1, NULL) &&
                   first == ONNX_FIRST_BYTE;
    bool is_inside = is_onnx && find_whole("", 0, source, part) && find_in_onnx(&file, name, part);
    file_close(&file);
    if (is_onnx)
        return is_inside;
    if (strcmp(name, TOKENIZER_JSON) == 0 || strcmp(name, TOKENIZER_WORD_LIST) == 0)
        return model_name_ends_with(source, ".txt") == model_name_ends_with(name, ".txt") &&
               find_whole("", 0, source, part);
    const char *slash = strrchr(source, '/');
    return find_whole(source, slash ? (size_t)(slash + 1 - source) : 0, name, part);
}

const char *tokenizer_to_carry(const struct model *model)
{
    if (!model_metadata(model, EBB_SENTENCES_KEY))
        return NULL;
    return model->tokenizer ? model->tokenizer : model->location;
}

ebb_status model_set_tokenizer(struct model *model, const char *path, ebb_error *error)
{
    if (!path || (model->tokenizer && strcmp(model->tokenizer, path) == 0))
        return EBB_OK;
    model->tokenizer = region_string(&model->region, path);
    return model->tokenizer ? EBB_OK : fail_memory(error);
}

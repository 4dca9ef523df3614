/* The steps of writing a model's files, whatever their format: plan, open, fill, commit. */
#include "model/formats/write/writer.h"

#include "base/folders.h"
#include "base/sizes.h"
#include "model/edit/output_scale.h"
#include "model/formats/write/json.h"
#include "model/formats/write/widen.h"
#include "model/targets.h"
#include "options/paths.h"
#include "options/ranges.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONVERSION_BYTES (64 * KIB)
#define COPY_BYTES (256 * KIB)

/* ---- Planning ---- */

static ebb_status plan_adapter(struct model_writer *writer, const char *path, ebb_error *error)
{
    if (writer->model->lora_scale == 0)
        return fail(error, EBB_INVALID, "%s has no LoRA adapters to save in %s",
                    writer->model->source, path);
    if (has_suffix(path, ".gguf"))
        return gguf_adapter_plan(writer, path, error);
    TRY(adapter_plan(writer, path, error));
    if (mkdir(path, 0777) == 0)
        writer->made_folder = path;
    else if (errno != EEXIST)
        return fail_errno(error, EBB_INVALID, errno, "cannot make the folder %s", path);
    return EBB_OK;
}

static ebb_status plan(struct model_writer *writer, const char *path, enum model_contents contents,
                       uint64_t onnx_limit_bytes, ebb_error *error)
{
    writer->destinations =
        region_alloc(&writer->region, writer->model->tensors.count, sizeof *writer->destinations);
    path = region_string(&writer->region, path);
    if (!writer->destinations || !path)
        return fail_memory(error);
    if (contents == CONTENTS_ADAPTER)
        return plan_adapter(writer, path, error);
    if (names_model_folder(path))
        return model_folder_plan(writer, path, error);
    TRY(check_model_format(path, error));
    if (has_suffix(path, ".gguf"))
        return gguf_model_plan(writer, path, error);
    return has_suffix(path, ".onnx") ? onnx_plan(writer, path, onnx_limit_bytes, error)
                                     : weights_plan(writer, MAIN_FILE, path, NULL, error);
}

ebb_status writer_choose_layout(struct model_writer *writer, bool of_gguf, ebb_error *error)
{
    struct weight_layout layout;
    TRY(weight_layout_of(writer->model, &layout, error));
    FOR_EACH (tensor, &writer->model->stored) {
        struct destination *destination = &writer->destinations[(*tensor)->index];
        if (!destination->is_wanted || layout.is_gguf == of_gguf)
            continue;
        destination->rearrangement = rearrangement_of(&layout, model_torch_name(*tensor), of_gguf);
        TRY(rearrangement_check(&destination->rearrangement, *tensor, error));
    }
    return EBB_OK;
}

ebb_status writer_plan_json(struct model_writer *writer, int file, const char *path, json_t *value,
                            ebb_error *error)
{
    struct planned_file *planned = &writer->files[file];
    char *text = dump_json(&writer->region, value, JSON_INDENT(2), 0, &planned->header_bytes);
    if (!text || !path)
        return fail_memory(error);
    text[planned->header_bytes++] = '\n';
    planned->path = path;
    planned->header = text;
    planned->bytes = planned->header_bytes;
    return EBB_OK;
}

/* ---- Opening ---- */

static bool is_source(const struct model *model, size_t index, const char *path)
{
    struct stat source, named;
    return path && index < model->files.count && !stat(path, &named) &&
           !fstat(model->files.items[index].descriptor, &source) && source.st_dev == named.st_dev &&
           source.st_ino == named.st_ino;
}

/* Refuses to overwrite a file that the model reads, unless the model itself is being replaced. */
static ebb_status spare_data_files(const struct model_writer *writer, const char *path,
                                   ebb_error *error)
{
    const struct model *model = writer->model;
    bool is_replaced = writer->replaces_model && is_source(model, 0, writer->files[MAIN_FILE].path);
    for (size_t i = 0; i < model->files.count && !is_replaced; i++)
        if (is_source(model, i, path))
            return fail(error, EBB_INVALID,
                        "cannot write %s: it holds the weights of %s. Choose another name", path,
                        model->source);
    return EBB_OK;
}

static ebb_status open_files(struct model_writer *writer, ebb_error *error)
{
    for (int i = FILE_COUNT - 1; i >= 0; i--) {
        struct planned_file *file = &writer->files[i];
        if (!file->path)
            continue;
        TRY(spare_data_files(writer, file->path, error));
        TRY(output_open_beside(file->path, writer->files[MAIN_FILE].path,
                               file->bytes + file->spare_bytes, &file->output, error));
    }
    return EBB_OK;
}

static ebb_status write_piece(struct model_writer *writer, const struct piece *piece,
                              ebb_error *error)
{
    struct file *file = &writer->files[piece->file].output.file;
    if (piece->memory)
        return file_write(file, piece->offset, piece->memory, piece->bytes, error);
    void *buffer = malloc(COPY_BYTES);
    ebb_status status = buffer ? EBB_OK : fail_memory(error);
    for (uint64_t done = 0; done < piece->bytes && status == EBB_OK; done += COPY_BYTES) {
        size_t chunk = MIN(piece->bytes - done, COPY_BYTES);
        status = file_read(&piece->source, piece->source_offset + done, buffer, chunk, error);
        file_drop_cache(&piece->source, piece->source_offset + done, chunk);
        if (status == EBB_OK)
            status = file_write(file, piece->offset + done, buffer, chunk, error);
    }
    free(buffer);
    return status;
}

static ebb_status write_frames(struct model_writer *writer, ebb_error *error)
{
    for (struct planned_file *file = writer->files; file < writer->files + FILE_COUNT; file++)
        if (file->header)
            TRY(file_write(&file->output.file, 0, file->header, file->header_bytes, error));
    FOR_EACH (piece, &writer->pieces)
        TRY(write_piece(writer, piece, error));
    return writer->onnx_marks ? onnx_write(writer, error) : EBB_OK;
}

/* Leaves a writer to close, whatever happens. */
static ebb_status start(const struct model *model, const char *path, enum model_contents contents,
                        uint64_t onnx_limit_bytes, struct model_writer **writer, ebb_error *error)
{
    *writer = calloc(1, sizeof **writer);
    if (!*writer)
        return fail_memory(error);
    (*writer)->model = model;
    if (output_deviations(model_main_output(model)) &&
        (contents != CONTENTS_MODEL || !model_name_ends_with(path, ".onnx")))
        return fail(
            error, EBB_INVALID,
            "cannot write %s: the model's last nodes give its predictions the labels' unit, "
            "and only an .onnx file holds those. Save that, or train with --label-scale none",
            path);
    TRY(plan(*writer, path, contents, onnx_limit_bytes, error));
    return open_files(*writer, error);
}

ebb_status model_writer_open_limited(const struct model *model, const char *path,
                                     enum model_contents contents, uint64_t onnx_limit_bytes,
                                     struct model_writer **writer, ebb_error *error)
{
    ebb_status status = start(model, path, contents, onnx_limit_bytes, writer, error);
    if (status == EBB_OK)
        status = write_frames(*writer, error);
    if (status != EBB_OK) {
        model_writer_close(*writer);
        *writer = NULL;
    }
    return status;
}

ebb_status model_writer_open(const struct model *model, const char *path,
                             enum model_contents contents, struct model_writer **writer,
                             ebb_error *error)
{
    return model_writer_open_limited(model, path, contents, ONNX_MESSAGE_LIMIT_BYTES, writer,
                                     error);
}

ebb_status model_writer_check(const struct model *model, const char *path,
                              enum model_contents contents, uint64_t *bytes, ebb_error *error)
{
    struct model_writer *writer;
    ebb_status status = start(model, path, contents, ONNX_MESSAGE_LIMIT_BYTES, &writer, error);
    uint64_t sum = 0;
    for (int i = 0; i < FILE_COUNT && status == EBB_OK; i++)
        sum += writer->files[i].bytes;
    if (bytes)
        *bytes = sum;
    model_writer_close(writer);
    return status;
}

bool model_writer_wants(const struct model_writer *writer, const struct model_tensor *tensor)
{
    return writer->destinations[tensor->index].is_wanted;
}

uint64_t model_writer_bytes(const struct model_writer *writer, const struct model_tensor *tensor,
                            uint64_t count)
{
    return dtype_span_bytes(widened_dtype(writer, tensor), count);
}

/* ---- Finishing ---- */

/* Repeats the `bytes` at `offset` straight after themselves. */
static ebb_status repeat_in_file(struct file *file, uint64_t offset, uint64_t bytes, int copies,
                                 ebb_error *error)
{
    void *buffer = malloc(CONVERSION_BYTES);
    ebb_status status = buffer ? EBB_OK : fail_memory(error);
    for (uint64_t done = 0; done < bytes && status == EBB_OK; done += CONVERSION_BYTES) {
        size_t chunk = MIN(bytes - done, CONVERSION_BYTES);
        status = file_read(file, offset + done, buffer, chunk, error);
        for (int copy = 1; copy <= copies && status == EBB_OK; copy++)
            status = file_write(file, offset + (uint64_t)copy * bytes + done, buffer, chunk, error);
    }
    free(buffer);
    return status;
}

static ebb_status finish_tensor(struct model_writer *writer, const struct model_tensor *tensor,
                                ebb_error *error)
{
    const struct destination *destination = &writer->destinations[tensor->index];
    struct file *file = &writer->files[destination->file].output.file;
    uint64_t offset = destination->final_offset ? destination->final_offset : destination->offset;
    if (destination->final_offset)
        TRY(transpose_in_file(file, destination->offset, offset, &tensor->shape,
                              model_writer_bytes(writer, tensor, 1), error));
    return destination->copies ? repeat_in_file(file, offset, saved_bytes(writer, tensor),
                                                destination->copies, error)
                               : EBB_OK;
}

ebb_status model_writer_commit(struct model_writer *writer, ebb_error *error)
{
    FOR_EACH (tensor, &writer->model->stored)
        TRY(finish_tensor(writer, *tensor, error));
    /* Both files are on the device before either takes the place of an older one. */
    for (struct planned_file *file = writer->files; file < writer->files + FILE_COUNT; file++) {
        if (file->spare_bytes && ftruncate(file->output.file.descriptor, (off_t)file->bytes) != 0)
            return fail_errno(error, EBB_FAILED, errno, "cannot write %s", file->path);
        if (file->path)
            TRY(file_flush(&file->output.file, error));
    }
    TRY(model_folder_make_way(writer, error));
    for (struct planned_file *file = writer->files; file < writer->files + FILE_COUNT; file++)
        if (file->path)
            TRY(output_commit(&file->output, error));
    TRY(model_folder_commit(writer, error));
    const char *made_folder = writer->made_folder;
    writer->made_folder = NULL;
    return made_folder ? sync_folder_name(made_folder, error) : EBB_OK;
}

void model_writer_close(struct model_writer *writer)
{
    if (!writer)
        return;
    for (int i = 0; i < FILE_COUNT; i++) {
        output_close(&writer->files[i].output);
        file_close(&writer->files[i].original);
    }
    for (size_t i = 0; i < COUNT_OF(writer->carried); i++)
        file_close(&writer->carried[i].file);
    model_folder_close(writer);
    vector_free(&writer->pieces);
    model_free(&writer->renamed);
    if (writer->made_folder)
        rmdir(writer->made_folder);
    region_free(&writer->region);
    free(writer);
}

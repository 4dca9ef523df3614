/* The steps of writing a model's files, whatever their format: plan, open, fill, commit. */
#include "model/formats/write/writer.h"

#include "base/folders.h"
#include "base/sizes.h"
#include "model/formats/write/widen.h"
#include "options/ranges.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONVERSION_BYTES (64 * KIB)

static ebb_status plan(struct model_writer *writer, const char *path, enum model_contents contents,
                       uint64_t onnx_limit_bytes, ebb_error *error)
{
    writer->destinations =
        region_alloc(&writer->region, writer->model->tensors.count, sizeof *writer->destinations);
    path = region_string(&writer->region, path);
    if (!writer->destinations || !path)
        return fail_memory(error);
    if (contents == CONTENTS_ADAPTER) {
        TRY(adapter_plan(writer, path, error));
        if (mkdir(path, 0777) == 0)
            writer->made_folder = path;
        else if (errno != EEXIST)
            return fail_errno(error, EBB_INVALID, errno, "cannot make the folder %s", path);
        return EBB_OK;
    }
    TRY(check_model_format(path, error));
    return model_name_ends_with(path, ".onnx") ? onnx_plan(writer, path, onnx_limit_bytes, error)
                                               : weights_plan(writer, path, error);
}

static bool is_source(const struct model *model, size_t index, const char *path)
{
    struct stat source, named;
    return path && index < model->files.count && !stat(path, &named) &&
           !fstat(model->files.items[index].descriptor, &source) && source.st_dev == named.st_dev &&
           source.st_ino == named.st_ino;
}

/* Refuses to overwrite the source model's data files, unless the model itself is being replaced. */
static ebb_status spare_data_files(const struct model_writer *writer, const char *path,
                                   ebb_error *error)
{
    const struct model *model = writer->model;
    if (is_source(model, 0, writer->files[MAIN_FILE].path))
        return EBB_OK;
    for (size_t i = 0; i < model->files.count; i++)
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

static ebb_status write_frames(struct model_writer *writer, ebb_error *error)
{
    for (struct planned_file *file = writer->files; file < writer->files + FILE_COUNT; file++)
        if (file->header)
            TRY(file_write(&file->output.file, 0, file->header, file->header_bytes, error));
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
                              enum model_contents contents, ebb_error *error)
{
    struct model_writer *writer;
    ebb_status status = start(model, path, contents, ONNX_MESSAGE_LIMIT_BYTES, &writer, error);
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
    return count * dtype_bytes(widened_dtype(writer, tensor));
}

ebb_status model_writer_put(struct model_writer *writer, const struct model_tensor *tensor,
                            uint64_t first, size_t count, enum dtype dtype, const void *elements,
                            ebb_error *error)
{
    const struct destination *destination = &writer->destinations[tensor->index];
    assert(destination->is_wanted && first + count <= (uint64_t)shape_elements(&tensor->shape));
    struct file *file = &writer->files[destination->file].output.file;
    enum dtype saved = widened_dtype(writer, tensor);
    size_t width = dtype_bytes(saved);
    uint64_t offset = destination->offset + first * width;
    if (dtype == saved || count == 0)
        return file_write(file, offset, elements, count * width, error);

    size_t step = MIN(count, CONVERSION_BYTES / width);
    void *buffer = malloc(step * width);
    ebb_status status = buffer ? EBB_OK : fail_memory(error);
    for (size_t done = 0; done < count && status == EBB_OK; done += step) {
        size_t chunk = MIN(count - done, step);
        dtype_convert(saved, buffer, dtype, (const char *)elements + done * dtype_bytes(dtype),
                      chunk);
        status = file_write(file, offset + done * width, buffer, chunk * width, error);
    }
    free(buffer);
    return status;
}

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
    for (struct planned_file *file = writer->files; file < writer->files + FILE_COUNT; file++)
        if (file->path)
            TRY(output_commit(&file->output, error));
    const char *made_folder = writer->made_folder;
    writer->made_folder = NULL;
    return made_folder ? sync_folder_name(made_folder, error) : EBB_OK;
}

void model_writer_close(struct model_writer *writer)
{
    if (!writer)
        return;
    for (int i = 0; i < FILE_COUNT; i++)
        output_close(&writer->files[i].output);
    if (writer->made_folder)
        rmdir(writer->made_folder);
    region_free(&writer->region);
    free(writer);
}

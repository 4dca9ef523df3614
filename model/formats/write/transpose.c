/*
 * Transposes a matrix that is larger than memory, in two passes of long transfers. The first turns
 * each band of rows around where it lies. A band of the result then has one run in each of those.
 */
#include "model/formats/write/writer.h"

#include "base/sizes.h"

#include <string.h>

#define BAND_BYTES (256 * KIB)

struct transposition {
    struct file *file;
    uint64_t from, to;
    uint64_t rows, columns, width; /* of the source, and of an element in bytes */
    uint64_t band_rows;
    char *in, *out;
};

static ebb_status turn_bands(const struct transposition *work, ebb_error *error)
{
    uint64_t width = work->width, columns = work->columns;
    for (uint64_t top = 0; work->band_rows > 1 && top < work->rows; top += work->band_rows) {
        uint64_t rows = MIN(work->band_rows, work->rows - top);
        uint64_t offset = work->from + top * columns * width, bytes = rows * columns * width;
        TRY(file_read(work->file, offset, work->in, bytes, error));
        for (uint64_t row = 0; row < rows; row++)
            for (uint64_t column = 0; column < columns; column++)
                memcpy(work->out + (column * rows + row) * width,
                       work->in + (row * columns + column) * width, width);
        TRY(file_write(work->file, offset, work->out, bytes, error));
    }
    return EBB_OK;
}

/* Writes `count` rows of the result, from row `first` on. */
static ebb_status gather_band(const struct transposition *work, uint64_t first, uint64_t count,
                              ebb_error *error)
{
    uint64_t width = work->width;
    for (uint64_t top = 0; top < work->rows; top += work->band_rows) {
        uint64_t rows = MIN(work->band_rows, work->rows - top);
        TRY(file_read(work->file, work->from + (top * work->columns + first * rows) * width,
                      work->in, count * rows * width, error));
        for (uint64_t i = 0; i < count; i++)
            memcpy(work->out + (i * work->rows + top) * width, work->in + i * rows * width,
                   rows * width);
    }
    return file_write(work->file, work->to + first * work->rows * width, work->out,
                      count * work->rows * width, error);
}

ebb_status transpose_in_file(struct file *file, uint64_t from, uint64_t to,
                             const struct shape *shape, uint64_t width, ebb_error *error)
{
    uint64_t rows = (uint64_t)shape->dims[0], columns = (uint64_t)shape->dims[1];
    uint64_t buffer_bytes = MAX(BAND_BYTES, rows * width);
    if (rows == 0 || columns == 0)
        return EBB_OK;
    char *buffers = malloc(2 * buffer_bytes);
    if (!buffers)
        return fail_memory(error);
    uint64_t band_rows = MAX(buffer_bytes / (columns * width), 1);
    struct transposition work = {
        file, from, to, rows, columns, width, band_rows, buffers, buffers + buffer_bytes};
    ebb_status status = turn_bands(&work, error);
    uint64_t step = buffer_bytes / (rows * width);
    for (uint64_t first = 0; first < columns && status == EBB_OK; first += step)
        status = gather_band(&work, first, MIN(step, columns - first), error);
    free(buffers);
    return status;
}

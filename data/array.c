/* Stored arrays: where their elements lie, and reading them. */
#include "data/array.h"

#include "base/digest.h"
#include "base/sizes.h"
#include "base/table.h"
#include "data/formats.h"
#include "data/sources/cache.h"
#include "io/scratch.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host is little-endian");

#define CONVERT_BYTES (16 * KIB)
#define COPY_BYTES (256 * KIB)
#define CHECK_ELEMENTS 2048
#define BLOCKS_BETWEEN_DROPS 16

/* Beyond this, a block of COPY_BYTES holds too few samples for transposing to be quick. */
#define MAX_COLUMN_MAJOR_SAMPLE_BYTES (16 * KIB)

static const struct array_format *const formats[] = {&npy_format, &idx_format};

static void swap_bytes(uint8_t *elements, size_t count, size_t element_bytes)
{
    for (; count--; elements += element_bytes) {
        for (size_t low = 0, high = element_bytes - 1; low < high; low++, high--) {
            uint8_t byte = elements[low];
            elements[low] = elements[high];
            elements[high] = byte;
        }
    }
}

/* How many of the shifts start at or before the sample. */
static size_t shifts_until(const struct array *array, uint64_t sample)
{
    size_t low = 0, high = array->shift_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (array->shifts[middle].sample <= sample)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Where an element lies in the file. */
static uint64_t offset_of(const struct array *array, uint64_t index)
{
    uint64_t sample_elements = array_sample_elements(array), sample = index / sample_elements;
    if (array->sample_stride)
        index = sample * array->sample_stride + index % sample_elements;
    size_t shifts = shifts_until(array, sample);
    if (shifts)
        index += (uint64_t)array->shifts[shifts - 1].elements;
    return array->offset + index * dtype_bytes(array->dtype);
}

static void advise_stored(const struct array *array, uint64_t first, uint64_t count,
                          file_advice advice)
{
    if (!count)
        return;
    uint64_t from = offset_of(array, first), last = offset_of(array, first + count - 1);
    uint64_t sample_elements = array_sample_elements(array);
    if ((array->sample_stride || array->shift_count) &&
        first % sample_elements + count > sample_elements) {
        /* Windows overlap, so the lowest and highest elements need not be the first and last. */
        uint64_t next = first - first % sample_elements + sample_elements;
        uint64_t whole_end = first + count - (first + count) % sample_elements;
        from = MIN(from, offset_of(array, next));
        last = MAX(last, offset_of(array, whole_end - 1));
    }
    advice(&array->file, from, last + dtype_bytes(array->dtype) - from);
}

static ebb_status read_run(const struct array *array, uint64_t offset, size_t count,
                           enum dtype dtype, void *elements, ebb_error *error)
{
    size_t element_bytes = dtype_bytes(array->dtype);
    if (dtype == array->dtype && dtype != DTYPE_BOOL && !array->is_big_endian)
        return file_read(&array->file, offset, elements, count * element_bytes, error);

    for (size_t done = 0; done < count;) {
        uint8_t raw[CONVERT_BYTES];
        size_t taken = MIN(count - done, sizeof raw / element_bytes);
        TRY(file_read(&array->file, offset + done * element_bytes, raw, taken * element_bytes,
                      error));
        if (array->is_big_endian)
            swap_bytes(raw, taken, element_bytes);
        dtype_convert(dtype, (char *)elements + done * dtype_bytes(dtype), array->dtype, raw,
                      taken);
        done += taken;
    }
    return EBB_OK;
}

static ebb_status read_stored(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    uint64_t sample_elements = array_sample_elements(array);
    for (size_t done = 0, run; done < count; done += run) {
        run = count - done;
        if (array->sample_stride)
            run = MIN(run, sample_elements - (first + done) % sample_elements);
        size_t next = shifts_until(array, (first + done) / sample_elements);
        if (next < array->shift_count)
            run = MIN(run, array->shifts[next].sample * sample_elements - (first + done));
        TRY(read_run(array, offset_of(array, first + done), run, dtype,
                     (char *)elements + done * dtype_bytes(dtype), error));
    }
    return EBB_OK;
}

ebb_status array_of_file(const struct file *file, uint64_t offset, enum dtype dtype,
                         const struct shape *shape, struct array *array, ebb_error *error)
{
    *array = (struct array){.dtype = dtype, .shape = *shape, .offset = offset};
    TRY(file_share(file, &array->file, error));
    array->read = read_stored;
    array->advise = advise_stored;
    return EBB_OK;
}

void array_cut_windows(struct array *array, uint64_t first, uint64_t stride,
                       const struct shape *shape)
{
    assert(array->shape.rank == 1 && stride > 0);
    array->offset += first * dtype_bytes(array->dtype);
    array->shape = *shape;
    array->sample_stride = stride == array_sample_elements(array) ? 0 : stride;
    array->fingerprint = fingerprint(&first, sizeof first, array->fingerprint);
}

static ebb_status fail_cut_short(const struct array *array, ebb_error *error)
{
    return fail(error, EBB_INVALID, "%s is cut short: its header promises %s %s, which is %s",
                array->name, dtype_name(array->dtype), format_shape(&array->shape).text,
                format_bytes(array_bytes(array)).text);
}

static ebb_status fail_too_long(const struct array *array, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "%s goes on after the %s %s that its header promises. Save one array to a file",
                array->name, dtype_name(array->dtype), format_shape(&array->shape).text);
}

ebb_status array_parse(const uint8_t *head, size_t head_bytes, uint64_t most_bytes,
                       struct array *array, ebb_error *error)
{
    const struct array_format *format = NULL;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (head_bytes >= formats[i]->magic_bytes &&
            !memcmp(head, formats[i]->magic, formats[i]->magic_bytes))
            format = formats[i];
    if (!format)
        return fail(error, EBB_INVALID,
                    "%s is %s. Data is an .npz, .npy or IDX file, or a folder of .npy or IDX files",
                    array->name, head_bytes ? "not in a known format" : "empty");
    ebb_status status = format->parse(head, head_bytes, array, error);
    if (status != EBB_OK) {
        error_prefix(error, "%s", array->name);
        return status;
    }
    if (!shape_is_valid(&array->shape))
        return fail(error, EBB_INVALID, "%s has the shape %s, which is over 2^40 elements",
                    array->name, format_shape(&array->shape).text);
    if (array->shape.rank == 0 || shape_elements(&array->shape) == 0)
        return fail(error, EBB_INVALID, "%s has the shape %s, which holds no samples", array->name,
                    format_shape(&array->shape).text);
    if (array->offset + array_bytes(array) > most_bytes)
        return fail_cut_short(array, error);
    array->read = read_stored;
    array->advise = advise_stored;
    return EBB_OK;
}

ebb_status array_store_in_place(struct array *array, uint64_t offset, uint64_t bytes,
                                ebb_error *error)
{
    uint8_t head[MAX_HEADER_BYTES];
    size_t head_bytes = MIN(bytes, sizeof head);
    TRY(file_read(&array->file, offset, head, head_bytes, error));
    file_drop_cache(&array->file, offset, head_bytes);
    TRY(array_parse(head, head_bytes, bytes, array, error));
    if (array->offset + array_bytes(array) < bytes)
        return fail_too_long(array, error);
    array->offset += offset;
    return EBB_OK;
}

struct unpacking {
    struct array *array;
    const struct unpacker *unpacker;
    uint8_t buffer[COPY_BYTES];
};

/* Reading on to the very end is what makes the container verify its checksum. */
static ebb_status unpack(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct unpacking *unpacking = context;
    const struct unpacker *unpacker = unpacking->unpacker;
    struct array *array = unpacking->array;
    uint8_t *buffer = unpacking->buffer;
    size_t bytes;
    TRY(unpacker->read(unpacker->context, buffer, COPY_BYTES, &bytes, error));
    TRY(array_parse(buffer, MIN(bytes, MAX_HEADER_BYTES), unpacker->most_bytes, array, error));
    uint64_t done = 0, total_bytes = array->offset + array_bytes(array);
    TRY(cache_reserve(writer, total_bytes, error));
    while (bytes) {
        if (done + bytes > total_bytes)
            return fail_too_long(array, error);
        TRY(cache_append(writer, 0, buffer, bytes, error));
        done += bytes;
        TRY(unpacker->read(unpacker->context, buffer, COPY_BYTES, &bytes, error));
    }
    return done < total_bytes ? fail_cut_short(array, error) : EBB_OK;
}

static void replace_file(struct array *array, struct file copy)
{
    file_drop_cache(&array->file, 0, array->file.bytes);
    file_close(&array->file);
    array->file = copy;
    array->is_copy = true;
    array->crc.is_known = false;
}

ebb_status array_store_unpacked(struct array *array, const struct unpacker *unpacker,
                                const struct catalog *catalog, ebb_error *error)
{
    const struct ebb_data_options folders = {.scratch_dir = catalog->scratch_dir,
                                             .cache_dir = catalog->cache_dir};
    struct cache_key key = {"array1", unpacker->member, array->stamp};
    TRY(cache_stamp(array->file.name, &key.stamp, error));
    struct unpacking *unpacking = malloc(sizeof *unpacking);
    if (!unpacking)
        return fail_memory(error);
    unpacking->array = array;
    unpacking->unpacker = unpacker;
    struct cache cache;
    ebb_status status = cache_open(&(struct source_request){array->file.name, &folders}, &key,
                                   unpack, unpacking, &cache, error);
    free(unpacking);
    replace_file(array, cache.file);
    TRY(status);
    return array_store_in_place(array, cache.sections[0].offset, cache.sections[0].bytes, error);
}

/* Where element `index` of a sample comes among the sample's elements in column-major order. */
static uint64_t column_of(const struct shape *shape, uint64_t index)
{
    uint64_t column = 0;
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        uint64_t size = (uint64_t)shape->dims[axis];
        column = column * size + index % size;
        index /= size;
    }
    return column;
}

/* A block of samples at a time: each column gives one element to every sample of the block. */
static ebb_status transpose(struct array *array, uint8_t *buffer, struct file *scratch,
                            ebb_error *error)
{
    size_t element_bytes = dtype_bytes(array->dtype), columns = array_sample_elements(array);
    size_t sample_bytes = columns * element_bytes;
    uint64_t samples = (uint64_t)array->shape.dims[0];
    size_t block_samples = COPY_BYTES / (sample_bytes + element_bytes);
    uint8_t *column = buffer + block_samples * sample_bytes;
    TRY(file_reserve(scratch, array_bytes(array), error));
    for (uint64_t first = 0, blocks = 1; first < samples; first += block_samples, blocks++) {
        size_t count = MIN(block_samples, samples - first);
        for (size_t index = 0; index < columns; index++) {
            uint64_t start = column_of(&array->shape, index) * samples + first;
            TRY(file_read(&array->file, array->offset + start * element_bytes, column,
                          count * element_bytes, error));
            for (size_t i = 0; i < count; i++)
                memcpy(buffer + i * sample_bytes + index * element_bytes,
                       column + i * element_bytes, element_bytes);
        }
        TRY(file_write(scratch, first * sample_bytes, buffer, count * sample_bytes, error));
        if (blocks % BLOCKS_BETWEEN_DROPS == 0)
            file_drop_cache(&array->file, array->offset, array_bytes(array));
    }
    array->offset = 0;
    return EBB_OK;
}

ebb_status array_make_row_major(struct array *array, const char *scratch_dir, ebb_error *error)
{
    if (!array->is_column_major)
        return EBB_OK;
    if (array_sample_elements(array) * dtype_bytes(array->dtype) > MAX_COLUMN_MAJOR_SAMPLE_BYTES)
        return fail(error, EBB_INVALID,
                    "%s is in Fortran order, which is read only for samples of up to %s. Save "
                    "numpy.ascontiguousarray(array) instead",
                    array->name, format_bytes(MAX_COLUMN_MAJOR_SAMPLE_BYTES).text);
    array->is_column_major = false;
    if (array->crc.is_known)
        TRY(array_verify(array, &(struct array_sums){0}, error));
    struct file scratch;
    TRY(scratch_open(scratch_dir, &scratch, error));
    uint8_t *buffer = malloc(COPY_BYTES);
    ebb_status status = buffer ? transpose(array, buffer, &scratch, error) : fail_memory(error);
    free(buffer);
    if (status == EBB_OK)
        status = file_flush(&scratch, error);
    replace_file(array, scratch);
    return status;
}

static bool obeys(const struct value_rule *rule, double value)
{
    return (value >= rule->least && value <= rule->most &&
            (!rule->is_whole || value == floor(value))) ||
           value == rule->exempt;
}

static void drop_from_cache(const struct array *array)
{
    if (array->advise)
        array->advise(array, 0, (uint64_t)shape_elements(&array->shape), file_drop_cache);
}

ebb_status array_read_in_pass(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    uint64_t step = MIB / dtype_bytes(array->dtype), mark = round_up(first, step);
    uint64_t total = (uint64_t)shape_elements(&array->shape);
    if (array->advise && mark < first + count)
        array->advise(array, mark, MIN(2 * step, total - mark), file_prefetch);
    TRY(array->read(array, first, count, dtype, elements, error));
    if (first + count == total)
        drop_from_cache(array);
    else if (array->advise && mark && mark < first + count)
        array->advise(array, mark - step, step, file_drop_cache);
    return EBB_OK;
}

static ebb_status digest_elements(const struct array *array, uint64_t *value, ebb_error *error)
{
    uint64_t piece[CONVERT_BYTES / sizeof(uint64_t)];
    size_t element_bytes = dtype_bytes(array->dtype), step = sizeof piece / element_bytes;
    uint64_t elements = (uint64_t)shape_elements(&array->shape);
    struct digest digest = {0};
    for (uint64_t first = 0; first < elements; first += step) {
        size_t count = MIN(elements - first, step);
        TRY(array_read_in_pass(array, first, count, array->dtype, piece, error));
        digest_add(&digest, piece, count * element_bytes);
    }
    *value = digest_value(&digest);
    return EBB_OK;
}

ebb_status array_verify(const struct array *array, struct array_sums *sums, ebb_error *error)
{
    uint32_t crc = 0, *wanted = array->crc.is_known ? &crc : NULL;
    struct extent header = {array->offset - array->crc.header_bytes, array->crc.header_bytes};
    if (wanted)
        TRY(seal_digest(&array->file, header, &sums->digest, wanted, error));
    TRY(seal_digest(&array->file, (struct extent){array->offset, array_bytes(array)}, &sums->digest,
                    wanted, error));
    if (wanted && crc != array->crc.value)
        return fail(error, EBB_INVALID,
                    "%s is damaged: it fails its checksum. Copy or save it again", array->name);
    sums->fingerprint = sums->digest;
    bool is_converted =
        array->dtype == DTYPE_BOOL || (array->is_big_endian && dtype_bytes(array->dtype) > 1);
    return is_converted ? digest_elements(array, &sums->fingerprint, error) : EBB_OK;
}

ebb_status array_check(const struct array *array, const struct value_rule *rule,
                       struct value_report *report, ebb_error *error)
{
    *report = (struct value_report){.largest = -INFINITY};
    uint64_t elements = (uint64_t)shape_elements(&array->shape);
    for (uint64_t first = 0; first < elements; first += CHECK_ELEMENTS) {
        double values[CHECK_ELEMENTS];
        size_t count = MIN(elements - first, CHECK_ELEMENTS);
        TRY(array_read_in_pass(array, first, count, DTYPE_F64, values, error));
        for (size_t i = 0; i < count; i++) {
            if (!obeys(rule, values[i])) {
                *report = (struct value_report){true, (first + i) / array_sample_elements(array),
                                                values[i]};
                return EBB_OK;
            }
            report->largest = MAX(report->largest, values[i]);
        }
    }
    return EBB_OK;
}

void array_close(struct array *array)
{
    drop_from_cache(array);
    if (array->release)
        array->release(array->context);
    file_close(&array->file);
    *array = (struct array){0};
}

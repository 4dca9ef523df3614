/* One array, gzipped. */
#include "data/formats.h"

#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#define INPUT_BYTES (64 * KIB)
#define DEFLATE_BEST_RATIO 1032

struct gzip {
    gzFile stream;
    const struct file *file;
};

static ebb_status read_gzip(void *context, void *buffer, size_t capacity, size_t *bytes,
                            ebb_error *error)
{
    const struct gzip *gzip = context;
    int got = gzread(gzip->stream, buffer, (unsigned)capacity), code;
    gzerror(gzip->stream, &code);
    if (code == Z_ERRNO)
        return fail_errno(error, EBB_FAILED, errno, "cannot read %s", gzip->file->name);
    if (code == Z_MEM_ERROR)
        return fail_memory(error);
    if (code != Z_OK)
        return fail(error, EBB_INVALID, "%s is %s. Copy or download it again", gzip->file->name,
                    code == Z_BUF_ERROR ? "cut short" : "damaged");
    file_drop_cache(gzip->file, 0, (uint64_t)gzoffset(gzip->stream));
    *bytes = (size_t)got;
    return EBB_OK;
}

static ebb_status open_gzip(uint64_t index, const struct catalog *catalog, struct array *array,
                            ebb_error *error)
{
    (void)index;
    int descriptor = fcntl(array->file.descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot read %s", array->name);
    struct gzip gzip = {gzdopen(descriptor, "rb"), &array->file};
    if (!gzip.stream) {
        close(descriptor);
        return fail_memory(error);
    }
    gzbuffer(gzip.stream, INPUT_BYTES);
    struct unpacker unpacker = {read_gzip, &gzip, array->file.bytes * DEFLATE_BEST_RATIO};
    ebb_status status = array_store_unpacked(array, &unpacker, catalog, error);
    gzclose(gzip.stream);
    return status;
}

const struct container_format gzip_format = {"\x1f\x8b", 2, NULL, open_gzip};

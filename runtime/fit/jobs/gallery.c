#include "runtime/fit/jobs/gallery.h"

#include "base/folders.h"
#include "data/images/write.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

bool gallery_is_wanted(const struct arguments *arguments)
{
    const char *out = arguments->out;
    struct stat about;
    return out && *out &&
           (!strchr(basename(out), '.') || (stat(out, &about) == 0 && S_ISDIR(about.st_mode)));
}

static const char *photo_path(const struct gallery *gallery, uint64_t position)
{
    return ebb_data_sample_name(gallery->setup->data, position);
}

static size_t find_shared_length(const struct gallery *gallery, uint64_t samples)
{
    const char *first = photo_path(gallery, 0);
    size_t length = (size_t)(basename(first) - first);
    for (uint64_t position = 1; position < samples; position++)
        while (length > 0 && (first[length - 1] != '/' ||
                              strncmp(first, photo_path(gallery, position), length) != 0))
            length--;
    return length;
}

struct gallery_path gallery_path(const struct gallery *gallery, uint64_t position)
{
    const char *folder = gallery->setup->arguments->out;
    const char *name = photo_path(gallery, position) + gallery->shared_length;
    if (path_leaves_folder(name))
        name = basename(name);
    const char *dot = strrchr(basename(name), '.');
    char number[24] = "";
    if (table_get(&gallery->namesakes, position, NULL))
        snprintf(number, sizeof number, ".%" PRIu64, position);
    struct gallery_path path;
    snprintf(path.text, sizeof path.text, "%s%s%.*s%s%s", folder,
             has_suffix(folder, "/") ? "" : "/", (int)(dot ? (size_t)(dot - name) : strlen(name)),
             name, number, gallery->suffix);
    return path;
}

/* Whether `path`, or the nearest folder above it that exists, is `folder` or lies below it. */
static bool lies_within(const char *path, const char *folder)
{
    struct gallery_path above;
    char outer[PATH_MAX], inner[PATH_MAX];
    snprintf(above.text, sizeof above.text, "%s%s", *path == '/' ? "" : "./", path);
    while (!realpath(above.text, inner)) {
        char *slash = strrchr(above.text, '/');
        if (!slash)
            return false;
        *slash = '\0';
    }
    size_t length = realpath(folder, outer) ? strlen(outer) : 0;
    return length && !strncmp(inner, outer, length) && (inner[length] == '/' || !inner[length]);
}

static ebb_status check_place(const struct gallery *gallery, uint64_t position, const char *path,
                              ebb_error *error)
{
    struct stat about;
    if (strlen(path) + 1 == PATH_MAX)
        return fail(error, EBB_INVALID, "the path for the image of %s is too long",
                    photo_path(gallery, position));
    if (lstat(path, &about) != 0 || (S_ISREG(about.st_mode) && image_has_our_mark(path) &&
                                     !same_file(path, photo_path(gallery, position))))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "--out would replace %s, which is not an earlier prediction. Name another folder",
                path);
}

static ebb_status check_places(struct gallery *gallery, uint64_t samples, struct table *taken,
                               ebb_error *error)
{
    for (uint64_t position = 0; position < samples; position++) {
        struct gallery_path path = gallery_path(gallery, position);
        if (table_get(taken, fingerprint_text(path.text, 0), NULL)) {
            if (!table_put(&gallery->namesakes, position, 0))
                return fail_memory(error);
            path = gallery_path(gallery, position);
        }
        if (!table_put(taken, fingerprint_text(path.text, 0), 0))
            return fail_memory(error);
        TRY(check_place(gallery, position, path.text, error));
    }
    return EBB_OK;
}

ebb_status gallery_open(struct gallery *gallery, const struct setup *setup, const char *suffix,
                        ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    *gallery = (struct gallery){setup, suffix};
    if (!photo_path(gallery, 0))
        return fail(error, EBB_INVALID,
                    "--out %s is a folder, which takes an image for each photo, and the data is "
                    "not photos. Give --out FILE.npy",
                    arguments->out);
    if (lies_within(arguments->out, arguments->data))
        return fail(error, EBB_INVALID,
                    "--out %s lies in %s, where the next run would take its images for data. Name "
                    "a folder outside it",
                    arguments->out, arguments->data);
    gallery->shared_length = find_shared_length(gallery, setup->data_info.samples);
    struct table taken = {0};
    ebb_status status = check_places(gallery, setup->data_info.samples, &taken, error);
    table_free(&taken);
    return status;
}

ebb_status gallery_begin(const struct gallery *gallery, uint64_t position, struct output *output,
                         ebb_error *error)
{
    struct gallery_path path = gallery_path(gallery, position), folder = path;
    *output = (struct output){0};
    folder.text[basename(folder.text) - folder.text] = '\0';
    TRY(check_place(gallery, position, path.text, error));
    TRY(make_folder(folder.text, error));
    return output_open_stream(path.text, output, error);
}

void gallery_close(struct gallery *gallery)
{
    table_free(&gallery->namesakes);
}

/* Writing photos into the test's folder. A name may have folders in it, which are made. */
#ifndef TESTS_SUPPORT_PHOTO_FILES_H
#define TESTS_SUPPORT_PHOTO_FILES_H

#include "base/folders.h"
#include "base/output.h"
#include "tests/support/test.h"

#include <png.h>
#include <stdio.h>
#include <string.h>

static inline const char *photo_path(const char *name)
{
    make_private_parents(test_path(name));
    return test_path(name);
}

static inline void write_grey(const char *name, int width, int height, const uint8_t *pixels)
{
    png_image image = {.version = PNG_IMAGE_VERSION, .width = width, .height = height};
    REQUIRE(png_image_write_to_file(&image, photo_path(name), 0, pixels, 0, NULL));
}

/* All of one shade, by which a test knows it again. */
static inline void write_shade(const char *name, int shade)
{
    uint8_t pixels[16];
    write_grey(name, 4, 4, memset(pixels, shade, sizeof pixels));
}

static inline void write_bytes(const char *name, const void *bytes, size_t length)
{
    REQUIRE_OK(output_whole(photo_path(name), bytes, length, &test_error));
}

/* A file of tests/fixtures/photos, less its last `cut_bytes`. */
static inline void copy_photo(const char *fixture, const char *name, size_t cut_bytes)
{
    static char bytes[16384];
    snprintf(bytes, sizeof bytes, "photos/%s", fixture);
    FILE *file = fopen(fixture_path(bytes), "rb");
    REQUIRE(file);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    write_bytes(name, bytes, length - cut_bytes);
}

#endif

/*
 * A libFuzzer target for the readers of boxes, and for BMP and WebP. The first byte chooses one
 * file of a small folder, and the rest is its contents. An input of one byte stands for a sound
 * file of its kind, and longer ones are spliced into that.
 */
#include "data/binding/survey.h"
#include "data/images/image.h"

#include "base/sizes.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PHOTO "BM>\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\4\0\2\0\1\0\x18\0ghijklghijklmnopqrstuvwx"
#define ROWS "0 0.5 0.5 0.25 0.5\n1 .1 .1 .9 .2 .5 .9\n"

static const struct kind {
    const char *name, *sound;
    bool needs_rows;
} kinds[] = {
    {"a.xml", "<annotation><filename>a.bmp</filename><size><width>8</width><height>4</height>"
              "</size><object><name>cat</name><difficult>0</difficult><bndbox><xmin>1</xmin>"
              "<ymin>1</ymin><xmax>4.5</xmax><ymax>3</ymax></bndbox></object></annotation>"},
    {"a.txt", ROWS},
    {"data.yaml", "path: .\ntrain: [., a.txt]\nval: ../val\nnc: 2\nnames:\n  0: cat\n  1: dog\n",
     true},
    {"classes.txt", "cat\ndog\n", true},
    {"train.txt", "./a.bmp\n..\\x/../a\n", true},
    {"all.json",
     "{\"images\": [{\"id\": 1, \"file_name\": \"a.bmp\", \"width\": 4, \"height\": 2}],"
     "\"annotations\": [{\"image_id\": 1, \"category_id\": 2, \"bbox\": [0, 1, 2.5, 1],"
     "\"iscrowd\": 0, \"segmentation\": [[1e1], {\"a\": \"\\\"\"}]}],\n"
     "\"categories\": [{\"id\": 2, \"name\": \"cat\"}]}"},
    {"val.txt", "a\n", true},
    {"b.bmp", ""},
};

static char folder[] = "/dev/shm/ebbtrain-fuzz-XXXXXX";

static void remove_folder(void)
{
    unlink("a.bmp");
    rmdir(folder);
}

static FILE *create(const char *name, const void *bytes, size_t count)
{
    FILE *file = fopen(name, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count)
        abort();
    return file;
}

/* The second and third bytes say which part of the sound file the rest replaces. */
static void write_input(const struct kind *kind, const uint8_t *bytes, size_t count)
{
    size_t length = strlen(kind->sound), taken = length ? MIN(count, 2) : 0;
    size_t from = taken == 2 ? MIN(bytes[0], length) : length;
    size_t to = taken == 2 && bytes[1] < UINT8_MAX ? MIN(from + bytes[1], length) : length;
    FILE *file = create(kind->name, kind->sound, from);
    fwrite(bytes + taken, 1, count - taken, file);
    fputs(kind->sound + to, file);
    fclose(file);
}

static ebb_status read_input(const struct kind *kind, ebb_error *error)
{
    if (*kind->sound) {
        struct data_survey survey;
        ebb_status status = data_survey(folder, NULL, &survey, error);
        data_survey_free(&survey);
        return status;
    }
    uint8_t pixels[2 * 8 * 8 * 3];
    ebb_status status = image_decode(kind->name, &(struct picture){8, 8, 3, FIT_LETTERBOX}, 2 * MIB,
                                     pixels, &(struct image_facts){0}, error);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    static bool has_folder;
    if (!has_folder) {
        if (!mkdtemp(folder) || chdir(folder) || atexit(remove_folder))
            abort();
        fclose(create("a.bmp", PHOTO, sizeof PHOTO));
        has_folder = true;
    }
    if (!count)
        return 0;
    const struct kind *kind = &kinds[bytes[0] % COUNT_OF(kinds)];
    write_input(kind, bytes + 1, count - 1);
    if (kind->needs_rows)
        fclose(create("a.txt", ROWS, strlen(ROWS)));
    ebb_error error = {0};
    ebb_status status = read_input(kind, &error);
    if (status != EBB_OK &&
        (status != EBB_INVALID || !error.message[0] || (count == 1 && *kind->sound)))
        abort();
    unlink(kind->name);
    unlink("a.txt");
    return 0;
}

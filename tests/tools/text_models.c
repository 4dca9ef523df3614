#include "tests/tools/text_models.h"

#include "base/random.h"
#include "model/handle.h"
#include "tests/ops/model_text.h"

#include <stdio.h>
#include <sys/stat.h>

#define MOST_ELEMENTS 2048

ebb_model *open_text_model(const char *text)
{
    ebb_model *model = calloc(1, sizeof *model);
    REQUIRE(model);
    model->model = model_from_text(text);
    model->model.source = "the model";
    return model;
}

void save_text_model(const char *path, const char *text)
{
    ebb_model *model = open_text_model(text);
    save_model(model, path);
    ebb_model_close(model);
}

static size_t count_elements(const char *shape)
{
    size_t count = 1;
    for (char *end; *shape; shape = end + (*end == ','))
        count *= strtoul(shape, &end, 10);
    REQUIRE(count <= MOST_ELEMENTS);
    return count;
}

static void write_member(const char *folder, const char *name, const char *type, const char *shape,
                         const void *elements, size_t bytes)
{
    char path[256];
    enter_test_folder();
    mkdir(folder, 0700);
    snprintf(path, sizeof path, "%s/%s.npy", folder, name);
    write_npy(path, type, shape, elements, bytes);
}

void write_samples(const char *folder, const char *shape, const float *values)
{
    float drawn[MOST_ELEMENTS];
    size_t count = count_elements(shape);
    for (size_t i = 0; i < count; i++)
        drawn[i] = 4 * random_uniform(1, i) - 2;
    write_member(folder, "x", "<f4", shape, values ? values : drawn, count * sizeof *drawn);
}

void write_labels(const char *folder, const char *shape, const int64_t *values, int classes)
{
    int64_t drawn[MOST_ELEMENTS];
    size_t count = count_elements(shape);
    for (size_t i = 0; !values && i < count; i++)
        drawn[i] = (int64_t)(random_bits(2, i) % (uint64_t)classes);
    write_member(folder, "y", "<i8", shape, values ? values : drawn, count * sizeof *drawn);
}

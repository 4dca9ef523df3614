#include "tests/tools/files.h"

#include "model/formats/formats.h"
#include "model/handle.h"
#include "tests/support/test.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NPY_PREAMBLE_BYTES 10
#define NPY_HEADER_BYTES 128

void enter_test_folder(void)
{
    static bool entered;
    if (!entered)
        REQUIRE(chdir(test_path("")) == 0 && symlink(fixture_path(""), "fixtures") == 0);
    entered = true;
}

bool exists(const char *path)
{
    enter_test_folder();
    return access(path, F_OK) == 0;
}

size_t count_matches(const char *pattern)
{
    enter_test_folder();
    glob_t matches = {0};
    size_t count = glob(pattern, GLOB_PERIOD, NULL, &matches) == 0 ? matches.gl_pathc : 0;
    globfree(&matches);
    return count;
}

char *read_file(const char *path, size_t *bytes)
{
    enter_test_folder();
    struct stat status = {0};
    REQUIRE(CHECK(stat(path, &status) == 0, "there is no file %s", path));
    size_t length = (size_t)status.st_size;
    FILE *file = fopen(path, "rb");
    char *contents = calloc(length + 1, 1);
    REQUIRE(file && contents && fread(contents, 1, length, file) == length);
    fclose(file);
    if (bytes)
        *bytes = length;
    return contents;
}

void write_file(const char *path, const void *contents, size_t bytes)
{
    enter_test_folder();
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(contents, 1, bytes, file) == bytes && fclose(file) == 0);
}

bool same_contents(const char *path, const char *other_path)
{
    size_t bytes, other_bytes;
    char *contents = read_file(path, &bytes), *other = read_file(other_path, &other_bytes);
    bool same = bytes == other_bytes && memcmp(contents, other, bytes) == 0;
    free(contents);
    free(other);
    return same;
}

void copy_replacing(const char *from, const char *to, const char *old, const char *replacement)
{
    size_t bytes, length = strlen(old);
    char *contents = read_file(from, &bytes);
    for (size_t i = 0; i + length <= bytes; i++)
        if (memcmp(contents + i, old, length) == 0)
            memmove(contents + i, replacement, length);
    write_file(to, contents, bytes);
    free(contents);
}

void write_npy(const char *path, const char *type, const char *shape, const void *elements,
               size_t bytes)
{
    enter_test_folder();
    char header[NPY_HEADER_BYTES];
    snprintf(header, sizeof header, "{'descr': '%s', 'fortran_order': False, 'shape': (%s), }",
             type, shape);
    int length = NPY_HEADER_BYTES - NPY_PREAMBLE_BYTES;
    FILE *file = fopen(path, "wb");
    REQUIRE(file != NULL);
    fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, length, 0, length - 1, header);
    REQUIRE(fwrite(elements, 1, bytes, file) == bytes && fclose(file) == 0);
}

/* Keeps only [start, end) of a file's contents. */
static struct floats floats_within(char *contents, size_t start, size_t end)
{
    return (struct floats){memmove(contents, contents + start, end - start),
                           (end - start) / sizeof(float)};
}

struct floats read_npy(const char *path)
{
    size_t bytes;
    char *contents = read_file(path, &bytes);
    REQUIRE(bytes > NPY_PREAMBLE_BYTES && memcmp(contents, "\x93NUMPY\x01", 8) == 0);
    uint16_t header_bytes;
    memcpy(&header_bytes, contents + 8, sizeof header_bytes);
    size_t start = NPY_PREAMBLE_BYTES + header_bytes;
    REQUIRE(start <= bytes && start % 64 == 0 && contents[start - 1] == '\n');
    return floats_within(contents, start, bytes);
}

struct floats read_onnx_tensor(const char *path, const char *name)
{
    enter_test_folder();
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(path, &model, &test_error));
    const struct model_tensor *tensor = model_find(&model->model, name);
    CHECK(tensor && tensor->payload.kind != PAYLOAD_NONE, "%s does not store %s", path, name);
    REQUIRE(tensor && tensor->payload.kind != PAYLOAD_NONE);
    struct floats floats = {.count = (size_t)shape_elements(&tensor->shape)};
    floats.values = calloc(floats.count + 1, sizeof(float));
    REQUIRE(floats.values != NULL);
    REQUIRE_OK(payload_read(&model->model, tensor, 0, 0, floats.count, DTYPE_F32, floats.values,
                            &test_error));
    ebb_model_close(model);
    return floats;
}

static json_t *parse_header(const char *contents, size_t bytes, size_t *data_start)
{
    uint64_t header_bytes;
    REQUIRE(bytes >= sizeof header_bytes);
    memcpy(&header_bytes, contents, sizeof header_bytes);
    *data_start = sizeof header_bytes + header_bytes;
    REQUIRE(*data_start <= bytes);
    json_t *header = json_loadb(contents + sizeof header_bytes, header_bytes, 0, NULL);
    REQUIRE(header != NULL);
    json_object_del(header, "__metadata__");
    return header;
}

json_t *read_safetensors_header(const char *path)
{
    size_t bytes, data_start;
    char *contents = read_file(path, &bytes);
    json_t *header = parse_header(contents, bytes, &data_start);
    free(contents);
    return header;
}

struct floats read_safetensor(const char *path, const char *name)
{
    size_t bytes, data_start;
    char *contents = read_file(path, &bytes);
    json_t *header = parse_header(contents, bytes, &data_start);
    json_int_t start = 0, end = 0;
    REQUIRE(CHECK(json_unpack(header, "{s{s[II]}}", name, "data_offsets", &start, &end) == 0,
                  "%s lacks %s", path, name));
    json_decref(header);
    REQUIRE(start <= end && data_start + (size_t)end <= bytes);
    return floats_within(contents, data_start + (size_t)start, data_start + (size_t)end);
}

void save_model(const ebb_model *model, const char *path)
{
    struct ebb_options options = ebb_default_options();
    options.inference_only = true;
    options.batch = 1;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    REQUIRE_OK(ebb_save(trainer, test_path(path), &test_error));
    ebb_trainer_destroy(trainer);
}

void save_chain(const char *first_activation)
{
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){8}, error));
    REQUIRE_OK(ebb_model_add_weight(model, "first", 2, (int64_t[]){8, 2048}, 0, 0.1f, error));
    REQUIRE_OK(ebb_model_add_weight(model, "head", 2, (int64_t[]){2048, 4}, 0, 0.1f, error));
    REQUIRE_OK(ebb_model_add_node(model, "MatMul", "x,first", first_activation, NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Tanh", first_activation, "b", NULL, error));
    for (char from[] = "b", to[] = "c"; from[0] < 'i'; from[0]++, to[0]++)
        REQUIRE_OK(ebb_model_add_node(model, "Tanh", from, to, NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "MatMul", "i,head", "scores", NULL, error));
    REQUIRE_OK(ebb_model_add_output(model, "scores", error));
    save_model(model, "chain.onnx");
    ebb_model_close(model);
}

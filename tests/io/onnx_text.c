#include "tests/io/onnx_text.h"

#include "model/formats/formats.h"
#include "model/formats/onnx/onnx.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

static void put_varint(FILE *out, uint64_t value)
{
    for (; value > 127; value >>= 7)
        fputc((int)(value & 127) | 128, out);
    fputc((int)value, out);
}

static void put_fields(FILE *out, char **text);

static void put_contents(FILE *out, char opening, char **text)
{
    if (opening == '{')
        put_fields(out, text);
    for (; opening == '\'' && **text != '\''; ++*text)
        fputc(**text == '`' ? '\'' : **text, out);
    while (opening == '[' && **text != ']')
        fwrite(&(float){strtof(*text, text)}, sizeof(float), 1, out);
    while (opening == '<' && **text != '>')
        put_varint(out, (uint64_t)strtoll(*text, text, 10));
    ++*text;
}

static void put_fields(FILE *out, char **text)
{
    while (*(*text += strspn(*text, " ")) && **text != '}') {
        uint64_t number = strtoull(*text, text, 10);
        char opening = *(*text)++;
        put_varint(out, number << 3 | (opening == ':' ? 0 : 2));
        if (opening == ':') {
            put_varint(out, (uint64_t)strtoll(*text, text, 10));
            continue;
        }
        char *bytes;
        size_t length;
        FILE *inner = open_memstream(&bytes, &length);
        if (!inner)
            test_stop(__FILE__, __LINE__, "out of memory");
        put_contents(inner, opening, text);
        fclose(inner);
        put_varint(out, length);
        fwrite(bytes, 1, length, out);
        free(bytes);
    }
}

const char *write_graph(const char *name, const char *graph)
{
    char *text;
    REQUIRE(asprintf(&text, "1:8 7{2'graph' %s} 8{2:17} 14{1'author' 2'someone'}", graph) > 0);
    const char *path = test_path(name);
    FILE *out = fopen(path, "wb");
    REQUIRE(out);
    put_fields(out, &(char *){text});
    fclose(out);
    free(text);
    return path;
}

const char *write_bytes(const char *name, const void *bytes, size_t length)
{
    const char *path = test_path(name);
    FILE *out = fopen(path, "wb");
    REQUIRE(out);
    fwrite(bytes, 1, length, out);
    fclose(out);
    return path;
}

char *read_bytes(const char *path, size_t *length)
{
    FILE *in = fopen(path, "rb");
    REQUIRE(in);
    fseek(in, 0, SEEK_END);
    *length = (size_t)ftell(in);
    rewind(in);
    char *bytes = malloc(*length + 1);
    REQUIRE(bytes && fread(bytes, 1, *length, in) == *length);
    fclose(in);
    return bytes;
}

struct model import_file(const char *path)
{
    struct model model = {.source = path};
    REQUIRE_OK(onnx_import(path, &model, &test_error));
    return model;
}

struct model import_graph(const char *graph)
{
    return import_file(write_graph("model.onnx", graph));
}

struct model_tensor *tensor_named(const struct model *model, const char *name)
{
    struct model_tensor *tensor = model_find(model, name);
    CHECK(tensor, "no tensor is named %s", name);
    REQUIRE(tensor);
    return tensor;
}

float element_of(const struct model *model, const char *name, uint64_t index)
{
    float value;
    REQUIRE_OK(payload_read(model, tensor_named(model, name), 0, index, 1, DTYPE_F32, &value,
                            &test_error));
    return value;
}

bool has_note(const struct model *model, const char *words)
{
    FOR_EACH (note, &model->notes)
        if (strstr(*note, words))
            return true;
    return false;
}

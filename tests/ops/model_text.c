#include "tests/ops/model_text.h"

#include "model/build.h"
#include "tests/support/test.h"

#include <string.h>

#define MAX_NUMBERS 32

static int parse_numbers(const char *word, double numbers[MAX_NUMBERS])
{
    int count = 0;
    for (word += *word == '['; *word && *word != ']'; word += *word == ',') {
        char *end;
        REQUIRE(count < MAX_NUMBERS);
        numbers[count++] = strtod(word, &end);
        REQUIRE(end > word);
        word = end;
    }
    return count;
}

static struct shape parse_shape(const char *word)
{
    double numbers[MAX_NUMBERS];
    struct shape shape = {parse_numbers(word, numbers)};
    REQUIRE(shape.rank <= MAX_RANK);
    dtype_convert(DTYPE_I64, shape.dims, DTYPE_F64, numbers, (size_t)shape.rank);
    return shape;
}

static const char *operand_name(struct model *model, const char *word)
{
    if (!strchr("[-0123456789", *word))
        return strcmp(word, "_") == 0 ? "" : word;
    double numbers[MAX_NUMBERS], elements[MAX_NUMBERS];
    int count = parse_numbers(word, numbers);
    enum dtype dtype = strchr(word, '.') ? DTYPE_F32 : DTYPE_I64;
    dtype_convert(dtype, elements, DTYPE_F64, numbers, (size_t)count);
    const char *name = region_format(&model->region, "constant%zu", model->tensors.count);
    struct shape shape = {*word == '[', {count}};
    REQUIRE_OK(model_add_constant(model, name, dtype, &shape, elements, &test_error));
    return name;
}

static void add_statement(struct model *model, const char *outputs, const char *type, char *rest)
{
    if (strcmp(type, "input") == 0 || strcmp(type, "weight") == 0) {
        struct shape shape = parse_shape(rest);
        struct payload payload = {PAYLOAD_UNIFORM, .spread = 1};
        REQUIRE_OK(*type == 'w' ? model_add_weight(model, outputs, &shape, payload, &test_error)
                                : model_add_input(model, outputs, DTYPE_F32, &shape,
                                                  &(struct open_dims){0}, &test_error));
        return;
    }
    const char *inputs = "", *attributes = "";
    for (const char *word; (word = strsep(&rest, " "));) {
        if (strchr(word, '='))
            attributes = region_format(&model->region, "%s %s", attributes, word);
        else
            inputs = region_format(&model->region, "%s,%s", inputs, operand_name(model, word));
    }
    REQUIRE_OK(
        model_add_node(model, type, inputs + (*inputs == ','), outputs, attributes, &test_error));
}

struct model model_from_text(const char *text)
{
    struct model model = {.opset = 21};
    char *rest = region_string(&model.region, text);
    const char *outputs = "";
    for (char *statement; (statement = strsep(&rest, ";")) && *statement;) {
        statement += strspn(statement, " ");
        outputs = strsep(&statement, " ");
        const char *type = strsep(&statement, " ");
        add_statement(&model, outputs, type, statement);
    }
    REQUIRE_OK(model_add_output(&model, outputs, &test_error));
    return model;
}

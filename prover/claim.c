/* Reads a claim by recursive descent, and builds each term as soon as it is read. */
#include "prover/claim.h"

#include "base/sizes.h"

#include <ctype.h>
#include <string.h>

#define MAX_TEXT_BYTES 16384
#define MAX_NESTING 32
#define MAX_DIGITS 12

/* The operators that are defined by others. Their arguments are called x, a, b and c. */
static const struct definition {
    const char *name;
    int argument_count;
    const char *body;
} definitions[] = {
    {"relu", 1, "max(x, 0)"},
    {"clamp", 3, "-max(-max(x, a), -b)"},
    {"where", 3, "step(x) * a + (1 - step(x)) * b"},
    {"sigmoid", 1, "1 / (1 + exp(-x))"},
    {"tanh", 1, "(exp(2 * x) - 1) / (exp(2 * x) + 1)"},
    {"mean", 2, "sum(x, a) / length(x, a)"},
    {"softmax", 2, "exp(x) / sum(exp(x), a)"},
    {"rmsnorm", 3, "x / sqrt(mean(x * x, a) + b)"},
    {"layernorm", 2, "rmsnorm(x - mean(x, 1), 1, a)"},
    {"batchnorm", 2, "rmsnorm(x - mean(x, 0), 0, a)"},
};

struct binding {
    const char *name;
    struct term term;
    const struct binding *earlier;
};

struct reader {
    struct algebra *algebra;
    const char *next;
    const struct binding *scope;
    int nesting;
};

static char peek(struct reader *reader)
{
    while (isspace((unsigned char)*reader->next))
        reader->next++;
    return algebra_failed(reader->algebra) ? '\0' : *reader->next;
}

static bool accept(struct reader *reader, const char *token)
{
    bool found = peek(reader) && strncmp(reader->next, token, strlen(token)) == 0;
    reader->next += found ? strlen(token) : 0;
    return found;
}

static void expect(struct reader *reader, const char *token)
{
    if (!accept(reader, token))
        algebra_fail(reader->algebra, "\"%s\" is missing", token);
}

static size_t name_length(struct reader *reader)
{
    size_t length = 0;
    if (isalpha((unsigned char)peek(reader)))
        while (isalnum((unsigned char)reader->next[length]) || reader->next[length] == '_')
            length++;
    return length;
}

static const char *read_name(struct reader *reader)
{
    size_t length = name_length(reader);
    const char *name = region_format(&reader->algebra->region, "%.*s", (int)length, reader->next);
    reader->next += length;
    if (!name || length == 0)
        algebra_fail(reader->algebra, name ? "a name or a number is missing" : "out of memory");
    return name ? name : "";
}

static int64_t read_integer(struct reader *reader)
{
    int64_t number = 0;
    int digits = 0;
    for (peek(reader); isdigit((unsigned char)*reader->next) && digits <= MAX_DIGITS; digits++)
        number = number * 10 + (*reader->next++ - '0');
    if (digits == 0 || digits > MAX_DIGITS)
        algebra_fail(reader->algebra, "an integer of 1 to %d digits is missing", MAX_DIGITS);
    return number;
}

static void bind_name(struct reader *reader, const char *name, struct term term)
{
    struct binding binding = {name, term, reader->scope};
    reader->scope = region_copy(&reader->algebra->region, &binding, sizeof binding);
    if (!reader->scope)
        algebra_fail(reader->algebra, "out of memory");
}

/* ---- Terms ---- */

static struct term read_sum(struct reader *reader);

static struct term unary(struct reader *reader, const char *name, struct term a)
{
    return term_apply(reader->algebra, name, &a, 1);
}

static struct term binary(struct reader *reader, const char *name, struct term a, struct term b)
{
    return term_apply(reader->algebra, name, (struct term[]){a, b}, 2);
}

static struct term expand(struct reader *reader, const struct definition *definition,
                          const struct term *arguments, int count)
{
    static const char *const parameters[MAX_ARGUMENTS] = {"x", "a", "b", "c"};
    struct reader body = {reader->algebra, definition->body, NULL, reader->nesting};
    if (count != definition->argument_count)
        algebra_fail(reader->algebra, "%s: it takes %d arguments", definition->name,
                     definition->argument_count);
    for (int i = 0; i < count; i++)
        bind_name(&body, parameters[i], arguments[i]);
    return read_sum(&body);
}

static struct term read_call(struct reader *reader, const char *name)
{
    struct term arguments[MAX_ARGUMENTS];
    int count = 0;
    do
        arguments[count++] = read_sum(reader);
    while (count < MAX_ARGUMENTS && accept(reader, ","));
    expect(reader, ")");
    for (size_t i = 0; i < COUNT_OF(definitions); i++)
        if (strcmp(definitions[i].name, name) == 0)
            return expand(reader, &definitions[i], arguments, count);
    return term_apply(reader->algebra, name, arguments, count);
}

static struct term read_operand(struct reader *reader)
{
    struct algebra *algebra = reader->algebra;
    if (isdigit((unsigned char)peek(reader)))
        return term_of_scalar(algebra, scalar_integer(algebra, read_integer(reader)));
    if (accept(reader, "(")) {
        struct term term = read_sum(reader);
        expect(reader, ")");
        return term;
    }
    const char *name = read_name(reader);
    if (accept(reader, "("))
        return read_call(reader, name);
    for (const struct binding *binding = reader->scope; binding; binding = binding->earlier)
        if (strcmp(binding->name, name) == 0)
            return binding->term;
    if (strcmp(name, "pi") != 0)
        algebra_fail(algebra, "%s is not declared. Begin with a shape for it, as in %s[2,3]", name,
                     name);
    return term_of_scalar(algebra, scalar_apply(algebra, SCALAR_PI, NULL, NULL));
}

static struct term read_factor(struct reader *reader)
{
    if (++reader->nesting > MAX_NESTING)
        algebra_fail(reader->algebra, "terms are nested over %d deep", MAX_NESTING);
    struct term term =
        accept(reader, "-") ? unary(reader, "negate", read_factor(reader)) : read_operand(reader);
    reader->nesting--;
    return term;
}

static struct term read_product(struct reader *reader)
{
    for (struct term term = read_factor(reader);;) {
        if (accept(reader, "*"))
            term = binary(reader, "mul", term, read_factor(reader));
        else if (accept(reader, "/"))
            term = binary(reader, "mul", term, unary(reader, "invert", read_factor(reader)));
        else if (accept(reader, "@"))
            term = binary(reader, "matmul", term, read_factor(reader));
        else
            return term;
    }
}

static struct term read_sum(struct reader *reader)
{
    for (struct term term = read_product(reader);;) {
        if (accept(reader, "+"))
            term = binary(reader, "add", term, read_product(reader));
        else if (accept(reader, "-"))
            term = binary(reader, "add", term, unary(reader, "negate", read_product(reader)));
        else
            return term;
    }
}

/* ---- Statements ---- */

static void read_declaration(struct reader *reader)
{
    const char *name = read_name(reader);
    struct shape shape = {0};
    expect(reader, "[");
    while (peek(reader) != ']' && shape.rank < MAX_RANK && (!shape.rank || accept(reader, ",")))
        shape.dims[shape.rank++] = read_integer(reader);
    expect(reader, "]");
    bool is_positive = accept(reader, ">");
    if (is_positive)
        expect(reader, "0");
    struct dense_tensor piece = dense_new(reader->algebra, shape);
    for (int64_t i = 0; piece.elements && i < shape_elements(&shape); i++)
        piece.elements[i] = scalar_variable(reader->algebra, name, i, is_positive);
    bind_name(reader, name, (struct term){WHOLE, {piece}});
}

static void add_equation(struct claim *claim, const struct term *left, const struct term *right)
{
    size_t count = claim->equations.count;
    struct equation equation = {.number = count ? claim->equations.items[count - 1].number + 1 : 1};
    for (int p = 0; p < piece_count(left) && !algebra_failed(&claim->algebra); p++) {
        const struct dense_tensor *a = &left->pieces[p], *b = &right->pieces[p];
        if (left->spread != right->spread || !shape_equal(&a->shape, &b->shape)) {
            algebra_fail(&claim->algebra,
                         "the two sides differ in shape, or in how they are divided");
            return;
        }
        for (int64_t i = 0; i < shape_elements(&a->shape); i++, equation.element++) {
            equation.left = a->elements[i];
            equation.right = b->elements[i];
            if (!vector_push(&claim->equations, equation))
                algebra_fail(&claim->algebra, "out of memory");
        }
    }
}

static void read_statement(struct reader *reader, struct claim *claim)
{
    size_t length = name_length(reader);
    struct reader ahead = *reader;
    ahead.next += length;
    if (length && peek(&ahead) == '[') {
        do
            read_declaration(reader);
        while (accept(reader, ","));
    } else if (length && !accept(&ahead, "==") && accept(&ahead, "=")) {
        const char *name = read_name(reader);
        expect(reader, "=");
        claim->last = read_sum(reader);
        bind_name(reader, name, claim->last);
    } else {
        claim->last = read_sum(reader);
        if (accept(reader, "==")) {
            struct term right = read_sum(reader);
            add_equation(claim, &claim->last, &right);
        }
    }
}

ebb_status claim_read(struct claim *claim, const char *text, ebb_error *error)
{
    *claim = (struct claim){0};
    if (strlen(text) > MAX_TEXT_BYTES)
        return fail(error, EBB_INVALID, "a claim has at most %d characters", MAX_TEXT_BYTES);
    struct reader reader = {&claim->algebra, text};
    while (peek(&reader)) {
        read_statement(&reader, claim);
        if (peek(&reader))
            expect(&reader, ";");
    }
    if (!algebra_failed(&claim->algebra))
        return EBB_OK;
    return fail(error, EBB_INVALID, "at character %td: %s", reader.next - text + 1,
                claim->algebra.error.message);
}

void claim_free(struct claim *claim)
{
    vector_free(&claim->equations);
    algebra_free(&claim->algebra);
}

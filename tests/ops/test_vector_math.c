/* The elementary functions against libm's, in double precision, on each instruction set. */
#include "base/vector_math.h"

#include "base/sizes.h"
#include "ops/simd.h"
#include "tests/support/test.h"

#define SAMPLES 20000

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

struct numbers {
    size_t count;
    const float *x;
    float *y;
};

#define CALLABLE(name)                                                                             \
    SIMD_INLINE void our_##name(void *context, size_t item, int worker)                            \
    {                                                                                              \
        (void)item, (void)worker;                                                                  \
        struct numbers numbers = *(struct numbers *)context;                                       \
        _Pragma("omp simd") for (size_t i = 0; i < numbers.count; i++) numbers.y[i] =              \
            vector_##name(numbers.x[i]);                                                           \
    }                                                                                              \
    SIMD_VARIANTS(our_##name);
CALLABLE(exp)
CALLABLE(expm1)
CALLABLE(log)
CALLABLE(log1p)
CALLABLE(sigmoid)
CALLABLE(softplus)
CALLABLE(tanh)
CALLABLE(erf)

static const struct {
    const char *name;
    const pool_job *variants;
    double (*exact)(double);
    float low, high;
    bool takes_anything;
} functions[] = {
    {"exp", our_exp_variants, exp, -86, 88.7f, true},
    {"expm1", our_expm1_variants, expm1, -40, 88},
    {"log", our_log_variants, log, 1e-3f, 1e3f, true},
    {"log1p", our_log1p_variants, log1p, -0.9f, 9},
    {"sigmoid", our_sigmoid_variants, sigmoid, -80, 80, true},
    {"softplus", our_softplus_variants, softplus, -80, 120, true},
    {"tanh", our_tanh_variants, tanh, -12, 12, true},
    {"erf", our_erf_variants, erf, -6, 6, true},
};

static bool agrees(float got, float wanted)
{
    return got == wanted || (isnan(got) && isnan(wanted)) ||
           (isfinite(wanted) && fabsf(got - wanted) <= 1e-6f * fabsf(wanted) + FLT_MIN);
}

static void check_function(size_t f, const float *x, size_t count)
{
    static float y[SAMPLES + 1];
    for (enum instruction_set isa = ISA_BASELINE; isa <= simd_best(); isa++) {
        functions[f].variants[isa](&(struct numbers){count, x, y}, 0, 0);
        size_t i = 0;
        while (i < count && agrees(y[i], (float)functions[f].exact(x[i])))
            i++;
        CHECK(i == count, "%s is off at %g with %s", functions[f].name, i < count ? x[i] : 0,
              simd_name(isa));
    }
}

static void accurate_over_their_range(void)
{
    static float x[SAMPLES + 1], tiny[SAMPLES + 1];
    for (size_t f = 0; f < COUNT_OF(functions); f++) {
        for (int i = 0; i <= SAMPLES; i++) {
            x[i] = functions[f].low + (functions[f].high - functions[f].low) * i / SAMPLES;
            tiny[i] = x[i] * 1e-5f;
        }
        check_function(f, x, COUNT_OF(x));
        check_function(f, tiny, COUNT_OF(tiny));
    }
}

static void extreme_arguments(void)
{
    const float sizes[] = {0, 1e-42f, FLT_MIN, 1, 89, 200, FLT_MAX, INFINITY, NAN};
    float x[4 * COUNT_OF(sizes)]; /* twice, so that each also falls in a whole vector */
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = sizes[i / 2 % COUNT_OF(sizes)] * (i % 2 ? -1.0f : 1.0f);
    for (size_t f = 0; f < COUNT_OF(functions); f++)
        if (functions[f].takes_anything)
            check_function(f, x, COUNT_OF(x));
    CHECK(vector_exp(-INFINITY) == 0 && vector_exp(0) == 1, "a mask must give exactly 0 and 1");
}

TEST_MAIN(TEST(accurate_over_their_range), TEST(extreme_arguments))

/* The elementary functions against libm's, in double precision. */
#include "base/vector_math.h"

#include "base/sizes.h"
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

#define CALLABLE(name)                                                                             \
    static float our_##name(float x)                                                               \
    {                                                                                              \
        return vector_##name(x);                                                                   \
    }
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
    float (*ours)(float);
    double (*exact)(double);
    float low, high;
    bool takes_anything;
} functions[] = {
    {"exp", our_exp, exp, -86, 88.7f, true},
    {"expm1", our_expm1, expm1, -40, 88},
    {"log", our_log, log, 1e-3f, 1e3f, true},
    {"log1p", our_log1p, log1p, -0.9f, 9},
    {"sigmoid", our_sigmoid, sigmoid, -80, 80, true},
    {"softplus", our_softplus, softplus, -80, 120, true},
    {"tanh", our_tanh, tanh, -12, 12, true},
    {"erf", our_erf, erf, -6, 6, true},
};

static bool agrees(size_t function, float x)
{
    float got = functions[function].ours(x), wanted = (float)functions[function].exact(x);
    return got == wanted || (isnan(got) && isnan(wanted)) ||
           (isfinite(wanted) && fabsf(got - wanted) <= 1e-6f * fabsf(wanted) + FLT_MIN);
}

static void accurate_over_their_range(void)
{
    for (size_t f = 0; f < COUNT_OF(functions); f++) {
        int wrong = 0;
        for (int i = 0; i <= SAMPLES; i++) {
            float x = functions[f].low + (functions[f].high - functions[f].low) * i / SAMPLES;
            wrong += !agrees(f, x) + !agrees(f, x * 1e-5f);
        }
        CHECK(wrong == 0, "%s is off at %d points", functions[f].name, wrong);
    }
}

static void extreme_arguments(void)
{
    const float arguments[] = {0, 1e-42f, FLT_MIN, 1, 89, 200, FLT_MAX, INFINITY, NAN};
    for (size_t f = 0; f < COUNT_OF(functions); f++)
        for (size_t i = 0; functions[f].takes_anything && i < COUNT_OF(arguments); i++)
            CHECK(agrees(f, arguments[i]) && agrees(f, -arguments[i]), "%s is off at +-%g",
                  functions[f].name, arguments[i]);
    CHECK(vector_exp(-INFINITY) == 0 && vector_exp(0) == 1, "a mask must give exactly 0 and 1");
}

TEST_MAIN(TEST(accurate_over_their_range), TEST(extreme_arguments))

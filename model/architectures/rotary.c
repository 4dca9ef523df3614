/*
 * A pair (a, b) becomes (a cos - b sin, b cos + a sin). With the first element's angle negated,
 * that is x cos + swapped(x) sin, whether a pair is neighbours or lies half a head apart.
 */
#include "model/architectures/rotary.h"

#include "model/architectures/transformer.h"

#include <math.h>

/* Llama 3 slows the waves that turn few times within the length that it was first trained on. */
struct scaling {
    double factor;
    double first_length; /* 0 slows all waves alike */
    double slow_turns, fast_turns;
};

static const char *member(struct net *net, const char *object, const char *name)
{
    return net_text(net, "%s.%s", object, name);
}

static double required_real(struct net *net, const char *key)
{
    if (!net_config(net, key))
        net_fail(net, "its configuration lacks %s", key);
    return net_config_real(net, key, 1);
}

static struct scaling read_scaling(struct net *net, const char *object)
{
    const char *key = member(net, object, "rope_type");
    key = net_config(net, key) ? key : member(net, object, "type");
    const char *type = net_config_text(net, key, "default");
    struct scaling scaling = {.factor = 1};
    bool is_llama3 = strcmp(type, "llama3") == 0;
    if (is_llama3 || strcmp(type, "linear") == 0)
        scaling.factor = required_real(net, member(net, object, "factor"));
    else if (strcmp(type, "default") != 0)
        net_config_refuse(net, key);
    if (is_llama3) {
        scaling.first_length =
            required_real(net, member(net, object, "original_max_position_embeddings"));
        scaling.slow_turns = required_real(net, member(net, object, "low_freq_factor"));
        scaling.fast_turns = required_real(net, member(net, object, "high_freq_factor"));
    }
    return scaling;
}

static double scaled(const struct scaling *scaling, double frequency)
{
    double turns = scaling->first_length * frequency / (2 * M_PI);
    double kept = turns <= scaling->slow_turns ? 0
                  : turns >= scaling->fast_turns
                      ? 1
                      : (turns - scaling->slow_turns) / (scaling->fast_turns - scaling->slow_turns);
    return frequency * (kept + (1 - kept) / scaling->factor);
}

static void refuse_partial_rotation(struct net *net, const char *key)
{
    if (net_config_real(net, key, 1) != 1)
        net_config_refuse(net, key);
}

/* Radians a position, for each pair. */
static void find_frequencies(struct net *net, const struct rotary_keys *keys, int64_t pairs,
                             float *frequencies)
{
    const char *object =
        keys->scaling && net_config(net, keys->scaling) ? keys->scaling : keys->parameters;
    if (net_config(net, object) && !json_is_object(net_config(net, object)))
        net_config_refuse(net, object);
    double base = net_config_real(net, keys->base, keys->default_base);
    base = net_config_real(net, member(net, keys->parameters, "rope_theta"), base);
    base = net_config_real(net, member(net, object, "rope_theta"), base);
    refuse_partial_rotation(net, "partial_rotary_factor");
    refuse_partial_rotation(net, member(net, object, "partial_rotary_factor"));
    struct scaling scaling = read_scaling(net, object);

    float divisors[MAX_HEAD_WIDTH / 2] = {0};
    struct pretrained_tensor *stored = net_find(net, ROPE_FREQS_NAME);
    if (stored)
        net_read_vector(net, stored, pairs, divisors);
    for (int64_t i = 0; i < pairs && net_is_good(net); i++) {
        double frequency = scaled(&scaling, pow(base, -(double)i / (double)pairs));
        if (stored && !net_require(net, divisors[i] > 0, ROPE_FREQS_NAME " must be above 0"))
            return;
        frequencies[i] = (float)(stored ? frequency / divisors[i] : frequency);
    }
}

struct rotary net_rotary(struct net *net, const struct rotary_keys *keys, const char *positions,
                         int64_t head_width)
{
    if (head_width % 2 != 0 || head_width > MAX_HEAD_WIDTH) {
        net_fail(net, "a head is %lld wide, and that must be even and at most %d",
                 (long long)head_width, MAX_HEAD_WIDTH);
        return (struct rotary){"", ""};
    }
    int64_t pairs = head_width / 2;
    float frequencies[MAX_HEAD_WIDTH / 2] = {0}, by_element[MAX_HEAD_WIDTH];
    find_frequencies(net, keys, pairs, frequencies);
    bool is_interleaved = net->model->rotary_interleaved;
    for (int64_t i = 0; i < pairs; i++) {
        by_element[is_interleaved ? 2 * i : i] = -frequencies[i];
        by_element[is_interleaved ? 2 * i + 1 : pairs + i] = frequencies[i];
    }
    const char *angles = NODE(net, "Cast", "to=1", positions);
    angles = NODE(net, "Unsqueeze", NULL, angles, net_ints(net, SHAPE(1, 2)));
    angles =
        NODE(net, "Mul", NULL, angles, net_constant(net, DTYPE_F32, SHAPE(head_width), by_element));
    const char *cosines = NODE(net, "Cos", NULL, angles);
    return (struct rotary){cosines, NODE(net, "Sin", NULL, angles)};
}

struct flow net_rotate(struct net *net, const struct rotary *rotary, struct flow x, int64_t heads)
{
    bool is_interleaved = net->model->rotary_interleaved;
    int64_t pairs = x.width / 2;
    const char *swapped = net_reshape(
        net, x.name, is_interleaved ? SHAPE(0, 0, heads, pairs, 2) : SHAPE(0, 0, heads, 2, pairs));
    const char *backwards = net_ints(net, SHAPE(-1)), *past_first = net_ints(net, SHAPE(-3));
    const char *axis = net_ints(net, SHAPE(is_interleaved ? 4 : 3));
    swapped = NODE(net, "Slice", NULL, swapped, backwards, past_first, axis, backwards);
    swapped = net_reshape(net, swapped, SHAPE(0, 0, heads, x.width));
    swapped = NODE(net, "Mul", NULL, swapped, rotary->sines);
    return net_add(net, net_multiply(net, x, (struct flow){rotary->cosines}),
                   (struct flow){swapped});
}

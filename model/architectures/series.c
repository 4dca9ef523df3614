/* The zoo's small networks for tables and sensors. A sample is `length` rows of `channels` values.
 */
#include "model/architectures/net.h"

#include "base/sizes.h"

#include <math.h>

/* An autoencoder's code is this many times narrower than its input, or than its hidden layers. */
#define SQUEEZE 4

static const struct open_dims open_batch = {.names = {"batch"}};

static struct shape batch_shape(const struct net *net)
{
    int64_t length = net->options.length, channels = net->options.channels;
    return length == 1 ? SHAPE(OPEN_DIM, channels) : SHAPE(OPEN_DIM, length, channels);
}

static struct flow flat_input(struct net *net)
{
    const char *name = net_input(net, "input", DTYPE_F32, batch_shape(net), &open_batch);
    return (struct flow){NODE(net, "Flatten", "axis=1", name),
                         net->options.length * net->options.channels};
}

/* An nn.Sequential named `module`: hidden layers, each with a ReLU, and a last one of `width`. */
static struct flow perceptron(struct net *net, const char *module, struct flow x, int64_t width)
{
    for (int64_t layer = 0;; layer++) {
        bool is_last = layer == net->options.layers;
        struct payload start = UNIFORM(1 / sqrtf((float)x.width));
        x = net_linear(net, net_text(net, "%s.%lld", module, 2 * (long long)layer), x,
                       is_last ? width : net->options.width, start, start);
        if (is_last)
            return x;
        x = net_apply(net, "Relu", NULL, x);
    }
}

void net_mlp(struct net *net)
{
    struct flow x = perceptron(net, "layers", flat_input(net), net->options.classes);
    net_output(net, x, SHAPE(OPEN_DIM, x.width), &open_batch);
}

void net_autoencoder(struct net *net)
{
    struct flow input = flat_input(net);
    int64_t code = net->options.code;
    if (code < 0)
        code = ceil_div(MIN(input.width, net->options.width), SQUEEZE);
    struct flow x = perceptron(net, "encoder", input, code);
    x = perceptron(net, "decoder", x, input.width);
    struct shape shape = batch_shape(net), wanted = shape;
    wanted.dims[0] = -1;
    x.name = NODE(net, "Reshape", NULL, x.name, net_ints(net, wanted));
    net_output(net, x, shape, &open_batch);
}

/* Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values, which no key mentions. */
#include "model/architectures/families/families.h"

#include "model/architectures/decoder.h"

void family_qwen2(struct net *net)
{
    struct decoder decoder = {.vocabulary = 151936,
                              .width = 4096,
                              .inner_width = 22016,
                              .layers = 32,
                              .heads = 32,
                              .padding_row = NO_ROW,
                              .biases_heads = true};
    decoder_read_sizes(net, &decoder);
    decoder_read_optional_window(net, &decoder);
    decoder.activation = net_config_text(net, "hidden_act", "silu");
    decoder_build(net, &decoder);
}

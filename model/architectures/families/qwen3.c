/* Qwen3: Llama with a norm on each head of queries and keys. */
#include "model/architectures/families/families.h"

#include "model/architectures/decoder.h"

void family_qwen3(struct net *net)
{
    struct decoder decoder = {.vocabulary = 151936,
                              .width = 4096,
                              .inner_width = 22016,
                              .layers = 32,
                              .heads = 32,
                              .head_width = 128,
                              .padding_row = NO_ROW,
                              .norms_heads = true};
    decoder_read_sizes(net, &decoder);
    decoder_read_optional_window(net, &decoder);
    decoder.activation = net_config_text(net, "hidden_act", "silu");
    decoder.biases_heads = net_config_flag(net, "attention_bias", false);
    decoder.biases_attention_output = decoder.biases_heads;
    decoder_build(net, &decoder);
}

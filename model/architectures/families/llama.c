/* Llama 2 and 3, and the models that share their code, such as SmolLM2 and TinyLlama. */
#include "model/architectures/families/families.h"

#include "model/architectures/decoder.h"

void family_llama(struct net *net)
{
    struct decoder decoder = {.vocabulary = 32000,
                              .width = 4096,
                              .inner_width = 11008,
                              .layers = 32,
                              .heads = 32,
                              .padding_row = NO_ROW};
    decoder_read_sizes(net, &decoder);
    decoder.activation = net_config_text(net, "hidden_act", "silu");
    decoder.biases_heads = net_config_flag(net, "attention_bias", false);
    decoder.biases_attention_output = decoder.biases_heads;
    decoder.biases_feed_forward = net_config_flag(net, "mlp_bias", false);
    decoder_build(net, &decoder);
}

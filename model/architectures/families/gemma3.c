/* Gemma 3's text model: four norms a layer, and local layers that have frequencies of their own. */
#include "model/architectures/families/families.h"

#include "model/architectures/decoder.h"

#include <math.h>

static const struct rotary_keys global_rotary = {"rope_parameters.full_attention", "rope_scaling",
                                                 "rope_theta", 1e6};
static const struct rotary_keys local_rotary = {"rope_parameters.sliding_attention", NULL,
                                                "rope_local_base_freq", 1e4};

void family_gemma3(struct net *net)
{
    struct decoder decoder = {
        .vocabulary = 262208,
        .width = 2304,
        .inner_width = 9216,
        .layers = 26,
        .heads = 8,
        .key_heads = 4,
        .head_width = 256,
        .padding_row = 0,
        .is_tied_by_default = true,
        .norms_heads = true,
        .norms_branches = true,
        .norms_add_one = !net->files || !net->files->norms_include_one,
        .global_rotary = &global_rotary,
        .local_rotary = &local_rotary,
    };
    decoder_read_sizes(net, &decoder);
    decoder.activation = net_config_text(net, "hidden_activation", "gelu_pytorch_tanh");
    decoder.biases_heads = net_config_flag(net, "attention_bias", false);
    decoder.biases_attention_output = decoder.biases_heads;
    decoder.embedding_scale = sqrt((double)decoder.width);
    decoder.score_scale = 1 / sqrt(net_config_real(net, "query_pre_attn_scalar", 256));
    decoder.logit_cap = net_config_real(net, "final_logit_softcapping", 0);
    decoder.window = net_config_size(net, "sliding_window", 4096);
    decoder.global_period = net_config_size(net, "sliding_window_pattern", 6);
    decoder_build(net, &decoder);
}

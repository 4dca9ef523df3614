/* The configurations by which the zoo builds the families of downloaded models. */
#ifndef MODEL_ARCHITECTURES_PRESETS_H
#define MODEL_ARCHITECTURES_PRESETS_H

#include "model/architectures/net.h"

struct preset;

extern const struct preset preset_timm, preset_mobilenet_v3, preset_vit, preset_bert,
    preset_distilbert, preset_roberta, preset_gpt2, preset_smollm2, preset_llama_3_1,
    preset_llama_3_2, preset_qwen2, preset_qwen3, preset_gemma3;

/* Builds the preset at the sizes of the net's options. `name` is the zoo's. */
void preset_build(const struct preset *preset, const char *name, struct net *net);

#endif

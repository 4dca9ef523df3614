/* Each family adds its inputs, layers and output to a net, as the net's configuration says. */
#ifndef MODEL_ARCHITECTURES_FAMILIES_FAMILIES_H
#define MODEL_ARCHITECTURES_FAMILIES_FAMILIES_H

#include "model/architectures/config.h"

/* Builds the family that the configuration names. */
void family_build(struct net *net);

/* Of transformers, by `model_type`. */
void family_llama(struct net *net);
void family_qwen2(struct net *net);
void family_qwen3(struct net *net);
void family_gemma3(struct net *net);
void family_gpt2(struct net *net);
void family_bert(struct net *net);
void family_distilbert(struct net *net);
void family_roberta(struct net *net);
void family_vit(struct net *net);

/* Of timm, by `architecture`. Each adds nothing and returns false unless it has that variant. */
bool family_resnet(struct net *net, const char *variant);
bool family_mobilenet_v2(struct net *net, const char *variant);
bool family_mobilenet_v3(struct net *net, const char *variant);
bool family_efficientnet(struct net *net, const char *variant);

#endif

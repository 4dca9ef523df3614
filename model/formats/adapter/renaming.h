/*
 * transformers 5 has other names than 4 for ViT's modules. It renames a model's weights as it loads
 * them, but PEFT takes an adapter's names as they are. So we save both, and read either.
 */
#ifndef MODEL_FORMATS_ADAPTER_RENAMING_H
#define MODEL_FORMATS_ADAPTER_RENAMING_H

#include "base/region.h"

/* A module's or a tensor's name in the other version; `name` if that has no other. NULL without
 * memory. */
const char *name_in_other_version(struct region *region, const char *name);

#endif

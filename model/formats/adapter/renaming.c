#include "model/formats/adapter/renaming.h"

#include <string.h>

static const char *const layers[2] = {"vit.encoder.layer.", "vit.layers."};

static const char *const modules[][2] = {
    {".attention.attention.query", ".attention.q_proj"},
    {".attention.attention.key", ".attention.k_proj"},
    {".attention.attention.value", ".attention.v_proj"},
    {".attention.output.dense", ".attention.o_proj"},
    {".intermediate.dense", ".mlp.fc1"},
    {".output.dense", ".mlp.fc2"},
    {"", ""}, /* the norms */
};

const char *name_in_other_version(struct region *region, const char *name)
{
    int from = strncmp(name, layers[0], strlen(layers[0])) != 0;
    if (strncmp(name, layers[from], strlen(layers[from])) != 0)
        return name;
    const char *number = name + strlen(layers[from]), *rest = number + strcspn(number, ".");
    size_t i = 0;
    while (strncmp(rest, modules[i][from], strlen(modules[i][from])) != 0)
        i++;
    return region_format(region, "%s%.*s%s%s", layers[!from], (int)(rest - number), number,
                         modules[i][!from], rest + strlen(modules[i][from]));
}

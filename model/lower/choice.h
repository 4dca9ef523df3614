/* Text attributes that name one of a few modes. */
#ifndef MODEL_LOWER_CHOICE_H
#define MODEL_LOWER_CHOICE_H

#include "model/lower/lowering.h"

#include <string.h>

/* Its place among `names`, which end with NULL. If absent it is the first; any other text fails. */
static inline int attribute_choice(struct lowering *lowering, const char *attribute,
                                   const char *const *names)
{
    const char *text = attribute_text(lowering, attribute, names[0]);
    for (int i = 0; names[i]; i++)
        if (strcmp(text, names[i]) == 0)
            return i;
    graph_fail(lowering->graph, EBB_INVALID, "%s \"%s\" is not supported", attribute, text);
    return 0;
}

#define ATTRIBUTE_CHOICE(lowering, attribute, ...)                                                 \
    attribute_choice(lowering, attribute, (const char *const[]){__VA_ARGS__, NULL})

#endif

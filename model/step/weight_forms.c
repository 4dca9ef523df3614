#include "model/step/weight_forms.h"

#include <stdlib.h>

/*
 * The axes that are last in the file are PyTorch's too, or those swapped. A convolution's input
 * channels are held after them, unless they are one of the two.
 */
struct weight_form weight_form_of(const struct model_tensor *tensor,
                                  const struct stored_layout *layout)
{
    const struct shape *shape = &layout->shape;
    if (shape->rank < 2 || tensor->flattened || shape_elements(shape) == 0)
        return (struct weight_form){*shape, NOT_FACTORED};
    return (struct weight_form){*shape,
                                shape->rank - (layout->channels_last && shape->rank > 3 ? 3 : 2)};
}

struct weight_form *weight_forms_of(const struct model *model)
{
    size_t count = model->tensors.count;
    struct stored_layout *layouts = calloc(count + 1, sizeof *layouts);
    struct weight_form *forms = layouts ? calloc(count + 1, sizeof *forms) : NULL;
    if (forms)
        lower_stored_layouts(model, layouts);
    for (size_t i = 0; forms && i < count; i++)
        forms[i] = weight_form_of(model->tensors.items[i], &layouts[i]);
    free(layouts);
    return forms;
}

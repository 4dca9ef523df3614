/* Weights behind DequantizeLinear. They stay as they are, and so do their scales. */
#include "model/roles/survey.h"

ebb_status freeze_quantized(struct survey *survey)
{
    size_t count = 0;
    FOR_EACH (node, &survey->model->nodes) {
        struct model_tensor *codes = model_node_input(*node, 0);
        struct model_tensor *scales = model_node_input(*node, 1);
        if (!model_node_is(*node, "DequantizeLinear"))
            continue;
        if (scales && model_tensor_is_stored(scales)) {
            scales->role = ROLE_CONSTANT;
            scales->reason = "the scale of a quantized tensor";
        }
        if (codes && model_tensor_is_stored(codes)) {
            codes->reason = "a quantized weight";
            count++;
        }
    }
    bool noted = count == 0 || model_note(survey->model,
                                          "%zu %s quantized, and cannot be trained. To train all "
                                          "weights, start from the model in floats.",
                                          count, count == 1 ? "weight is" : "weights are");
    return noted ? EBB_OK : fail_memory(survey->error);
}

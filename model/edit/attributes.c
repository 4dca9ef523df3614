/* Refuses an attribute that the operator lacks as its node is added, and not only at lowering. */
#include "model/handle.h"

#include "model/build.h"
#include "model/lower/lower.h"

#include <ctype.h>

ebb_status model_check_attribute_names(const char *op_type, const char *attributes,
                                       ebb_error *error)
{
    for (const char *equals = attributes; equals && (equals = strchr(equals, '=')); equals++) {
        const char *name = equals;
        while (name > attributes && !isspace((unsigned char)name[-1]) && name[-1] != ']')
            name--;
        if (name < equals)
            TRY(lower_check_attribute_name(op_type, BUILD_OPSET, name, (size_t)(equals - name),
                                           error));
    }
    return EBB_OK;
}

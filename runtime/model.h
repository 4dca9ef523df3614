/* What the public model handle holds. */
#ifndef RUNTIME_MODEL_H
#define RUNTIME_MODEL_H

#include "graph/model.h"

#include <ebbtrain/model.h>

struct ebb_model {
    struct model model;
};

#endif

/* Metadata in which other programs have named or counted a model's classes. */
#ifndef MODEL_CLASSES_H
#define MODEL_CLASSES_H

#include "model/model.h"

/* The names of EBB_CLASSES_KEY, in the order that an ONNX file is to have them in. */
#define CLASS_ORDER_KEY "ebbtrain.class_order.v1"

/*
 * Each rewrites such entries in the form that they have, and drops one that it cannot rewrite. The
 * first takes a JSON list, and the second names the classes by their numbers. False if memory ran
 * out.
 */
bool model_rename_classes(struct model *model, const char *names);
bool model_number_classes(struct model *model, int64_t count);

/* Such an entry's names as a JSON list, to be freed, if it has all of `names`, which may be none;
 * or else NULL. */
char *model_find_class_list(const struct model *model, const char *const *names, size_t count);

#endif

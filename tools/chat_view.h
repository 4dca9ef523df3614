/* The first chat of a data set as the model sees it, with what is trained marked. */
#ifndef TOOLS_CHAT_VIEW_H
#define TOOLS_CHAT_VIEW_H

#include "tools/console.h"

#include <ebbtrain/data.h>

ebb_status chat_view_print(const ebb_data *data, ebb_error *error);

/* An object with "ids", a truth value for each in "trained", and the text in "parts". */
ebb_status chat_view_json(const ebb_data *data, json_t **view, ebb_error *error);

#endif

/* A program's settings: the command's flags, set by name. */
#ifndef RUNTIME_FIT_SETTINGS_H
#define RUNTIME_FIT_SETTINGS_H

#include "base/region.h"
#include "runtime/fit/setup/setup.h"

#include <locale.h>

struct job_kind {
    enum ebb_use use;
    const char *name;                                         /* for messages */
    ebb_status (*run)(struct setup *setup, ebb_error *error); /* NULL for a caller's own loop */
};

struct ebb_settings {
    const struct job_kind *kind;
    struct arguments arguments;
    struct region strings;
    struct stop *stop;
    /* Settings, records and pages spell numbers alike, whatever the program's own locale is. */
    locale_t locale;
};

#endif

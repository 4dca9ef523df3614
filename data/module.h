/* Loading one of the libraries in data/modules/ for as long as it is needed. */
#ifndef DATA_MODULE_H
#define DATA_MODULE_H

#include "base/status.h"

struct module_name {
    const char *file, *symbol;
    const char *format, *package; /* for the message if it was not built */
};

/* All zeros is one that is not loaded. */
struct module {
    void *handle;
    const void *interface;
};

/* Does nothing if it is loaded. `path` is the file that needs it. */
ebb_status module_load(struct module *module, const struct module_name *name, const char *path,
                       ebb_error *error);
void module_unload(struct module *module);

#endif

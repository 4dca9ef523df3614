#include "data/module.h"

#include <dlfcn.h>

ebb_status module_load(struct module *module, const struct module_name *name, const char *path,
                       ebb_error *error)
{
    if (!module->handle)
        module->handle = dlopen(name->file, RTLD_NOW | RTLD_LOCAL);
    if (module->handle && !module->interface)
        module->interface = dlsym(module->handle, name->symbol);
    if (module->interface)
        return EBB_OK;
    return fail(error, EBB_FAILED, "%s is %s: to read that, install %s and build again (%s)", path,
                name->format, name->package, dlerror());
}

void module_unload(struct module *module)
{
    if (module->handle)
        dlclose(module->handle);
    *module = (struct module){0};
}

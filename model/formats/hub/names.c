#include "model/formats/hub/names.h"

#include "base/sizes.h"
#include "options/paths.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* What follows the host in an address on the hub, or NULL. */
static const char *after_host(const char *text)
{
    const char *host = after(text, "https://") ? after(text, "https://") : text;
    const char *rest = after(host, "huggingface.co/");
    return rest ? rest : after(host, "hf.co/");
}

struct hub_name hub_plain_name(const char *given)
{
    static const char *const views[] = {"/tree/main", "/blob/main", "/resolve/main"};
    struct hub_name name;
    given += is_hub_name(given) ? strlen(HUB_PREFIX) : 0;
    const char *address = after_host(given);
    snprintf(name.text, sizeof name.text, "%s", address ? address : given);
    if (!address)
        return name;
    name.text[strcspn(name.text, "?#")] = '\0';
    char *slash = strchr(name.text, '/'), *view = slash ? strchr(slash + 1, '/') : NULL;
    for (size_t i = 0; view && i < COUNT_OF(views); i++) {
        const char *file = after(view, views[i]);
        if (file && (!*file || *file == '/')) {
            memmove(view, file, strlen(file) + 1);
            break;
        }
    }
    return name;
}

bool hub_name_is_likely(const char *path)
{
    char owner[PATH_MAX];
    const char *slash = strchr(path, '/');
    if (!slash || access(path, F_OK) == 0)
        return false;
    snprintf(owner, sizeof owner, "%.*s", (int)(slash - path), path);
    return after_host(path) ||
           (*owner && slash[1] && !strchr(slash + 1, '/') && access(owner, F_OK) != 0 &&
            !has_suffix(path, ".onnx") && !has_suffix(path, ".gguf"));
}

struct hub_name hub_name_of_snapshot(const char *path)
{
    struct hub_name name = {""};
    const char *folder = strstr(path, "/models--");
    if (!folder)
        return name;
    const char *owner = folder + strlen("/models--"), *end = owner + strcspn(owner, "/");
    const char *dashes = strstr(owner, "--");
    if (dashes && dashes < end && after(end, "/snapshots/"))
        snprintf(name.text, sizeof name.text, "%.*s/%.*s", (int)(dashes - owner), owner,
                 (int)(end - dashes - 2), dashes + 2);
    return name;
}

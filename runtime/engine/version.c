#include <ebbtrain/ebbtrain.h>

const char *ebb_version(void)
{
    return EBB_VERSION;
}

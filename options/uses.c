/* Who takes a flag, beyond what its row says. */
#include "options/table.h"

#include <string.h>

static bool is_about_data(const struct flag *flag)
{
    return flag->is_about_data ||
           (flag->needs && is_about_data(flag_find(flag->needs, strlen(flag->needs))));
}

unsigned flag_uses(const struct flag *flag)
{
    bool describes_step = flag->uses & EBB_FOR_PROFILE && flag->uses & EBB_FOR_FIT;
    return flag->uses | (describes_step && !is_about_data(flag) ? EBB_FOR_TRAINER : 0);
}

/* What `train` takes and ebb_fit() does not, or the reverse, stays so in the other jobs. */
bool flag_applies(const struct flag *flag, unsigned use, bool is_of_library)
{
    if (is_of_library && (flag->uses & (EBB_FOR_TRAIN | EBB_FOR_FIT)) == EBB_FOR_TRAIN)
        return false;
    return flag_uses(flag) & use || (is_of_library && flag->uses == EBB_FOR_FIT);
}

/* The table of flags as a program sees it. */
#include "base/sizes.h"
#include "options/table.h"

static enum ebb_option_type type_of(const struct flag *flag)
{
    static const struct {
        flag_parser *parse;
        enum ebb_option_type type;
    } types[] = {
        {as_switch, EBB_OPTION_SWITCH},     {as_list, EBB_OPTION_LIST},
        {as_count, EBB_OPTION_COUNT},       {as_number, EBB_OPTION_NUMBER},
        {as_size, EBB_OPTION_SIZE},         {as_limit, EBB_OPTION_SIZE},
        {as_duration, EBB_OPTION_DURATION}, {as_interval, EBB_OPTION_INTERVAL},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].parse == flag->parse)
            return types[i].type;
    return flag->choices ? EBB_OPTION_CHOICE : EBB_OPTION_TEXT;
}

bool ebb_option_describe(size_t index, struct ebb_option_info *info)
{
    if (index >= flag_count)
        return false;
    const struct flag *flag = &flags[index];
    const struct ebb_option_info whole = {.size = sizeof whole,
                                          .name = flag->name + 2,
                                          .type = type_of(flag),
                                          .value_name = flag->value,
                                          .default_text = flag->default_text,
                                          .help = flag->help,
                                          .choices = flag->choices,
                                          .uses = flag_uses(flag)};
    sized_struct_write(info, &whole, sizeof whole);
    return true;
}

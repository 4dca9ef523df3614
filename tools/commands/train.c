/* `ebbtrain train`: the library's job, with the flags that concern this process as a whole. */
#include "runtime/fit/fit.h"
#include "tools/commands/commands.h"
#include "tools/control.h"
#include "tools/priority.h"

static uint64_t read_budget(void *control)
{
    return control_read(control);
}

ebb_status command_train(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    if (arguments->background)
        priority_lower();
    if (arguments->control == NO_CONTROL)
        return fit_run(setup, error);

    struct control control;
    TRY(control_open(&control, (int)arguments->control, error));
    setup->listener->asked_budget = read_budget;
    setup->listener->budget_context = &control;
    ebb_status status = fit_run(setup, error);
    setup->listener->asked_budget = NULL;
    setup->listener->budget_context = NULL;
    control_close(&control);
    return status;
}

#include "runtime/fit/setup/stop.h"

#include <sched.h>

void stop_request(struct stop *stop)
{
    stop->requests_under_way++;
    stop->is_requested = true;
    ebb_trainer *trainer = stop->trainer;
    if (trainer)
        ebb_cancel(trainer);
    stop->requests_under_way--;
}

void stop_set_trainer(struct stop *stop, ebb_trainer *trainer)
{
    stop->trainer = trainer;
    while (stop->requests_under_way > 0)
        sched_yield();
    if (trainer && stop->is_requested)
        ebb_cancel(trainer);
}

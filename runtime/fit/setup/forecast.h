/* Tells the user what was chosen, and what a step will cost. */
#ifndef RUNTIME_FIT_SETUP_FORECAST_H
#define RUNTIME_FIT_SETUP_FORECAST_H

#include "runtime/fit/setup/setup.h"
#include "runtime/text/text.h"

/* The elements of the model's stored tensors that have this role. */
uint64_t count_elements(const ebb_model *model, enum ebb_role role);

void tell_notes(struct listener *listener, const ebb_model *model);

/* What steps write if they follow each other all day. */
uint64_t bytes_per_day(uint64_t step_bytes, double step_seconds);
uint64_t forecast_bytes_per_day(const struct ebb_forecast *forecast);

/* "measured" or "modelled". */
const char *forecast_energy_label(const struct ebb_forecast *forecast);

/* The classes' counts, and what the recipe has chosen. */
void choices_tell(struct listener *listener, const struct setup *setup);
json_t *json_with_choices(json_t *event, const struct setup *setup);

void forecast_tell(struct listener *listener, const struct setup *setup);

json_t *forecast_json(const struct setup *setup);

#endif

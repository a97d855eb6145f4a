/* Reads numbers from decimal text, as a sample's .cls member holds its label. */
#ifndef UP_TAR_DECIMAL_H
#define UP_TAR_DECIMAL_H

#include "example/feature.h"

/* Gives cleared `values` the numbers, which white space separates, in the kind that suits the type.
 * On UP_FAULT_NOT_NUMBER, `found` is where the bad word starts. */
up_fault_code up_decimal_read(up_span text, up_type type, up_values *values, int64_t *found);

#endif

/* Parses records into the columns of a batch, as Examples, tar samples or messages of the schema's
 * own type. Each thread has its own parser. */
#ifndef UP_PARSER_H
#define UP_PARSER_H

#include "container/records.h"

typedef struct up_parser up_parser;

up_parser *up_parser_new(const up_schema *schema, up_pool *pool);
void up_parser_free(up_parser *parser);

/* Begins a batch of `slots` records, whose columns are whole only after up_parser_finish.
 * Both are false when memory is short, and the parser is then only to be freed or begun again. */
bool up_parser_begin(up_parser *parser, up_batch *batch, const up_config *config);
bool up_parser_finish(up_parser *parser);

/* Adds the record as row `batch->rows`. After a fault, the batch is as it was. Its spans point into
 * the buffers of `input`, to which one may be added. */
up_fault_code up_parser_add(up_parser *parser, up_batch *batch, up_records *input, up_span record,
                            up_fault *fault);

#endif

/* Parses Examples into the columns of a batch. Each thread has its own parser. */
#ifndef UP_EXAMPLE_PARSER_H
#define UP_EXAMPLE_PARSER_H

#include "example/example.h"

typedef struct up_example_parser up_example_parser;

up_example_parser *up_example_parser_new(const up_schema *schema, up_pool *pool);
void up_example_parser_free(up_example_parser *parser);

/* Allocates the batch's columns for its `slots` records. False when memory is short. */
bool up_example_parser_begin(up_example_parser *parser, up_batch *batch);

/* Notes which columns have a key that no record of the batch had. */
void up_example_parser_finish(up_example_parser *parser);

/* Adds the record as row `batch->rows`. After a fault, the batch is as it was. */
up_fault_code up_example_parser_add(up_example_parser *parser, up_batch *batch, up_span record,
                                    up_fault *fault);

/* A record of another format. `find` gives cleared `values` those of a key, if it has the key. */
typedef struct {
    void *record;
    up_fault_code (*find)(void *record, const up_column *column, up_span key, up_values *values,
                          int64_t *found);
} up_value_source;

/* As up_example_parser_add, for the columns alone. None may be a `sequence` or `loose`. */
up_fault_code up_example_parser_add_from(up_example_parser *parser, up_batch *batch,
                                         up_value_source source, up_fault *fault);

/* Takes back the record that was just added. */
void up_example_parser_retract(up_example_parser *parser, up_batch *batch);

/* table.c: appends every feature of the record to the batch's table. A fault leaves some. */
up_fault_code up_table_add(up_batch *batch, up_span record, up_values *values);

#endif

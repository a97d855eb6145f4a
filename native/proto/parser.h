/* Parses messages of any type into the columns of a batch, as a schema's `nodes` say. Each thread
 * has its own parser. */
#ifndef UP_PROTO_PARSER_H
#define UP_PROTO_PARSER_H

#include "uringpipe.h"

typedef struct up_proto_parser up_proto_parser;

up_proto_parser *up_proto_parser_new(const up_schema *schema, up_pool *pool);
void up_proto_parser_free(up_proto_parser *parser);

/* The lists of each record may take `most_bytes`. A batch's columns are whole only after the second
 * call. Both are false when memory is short. */
bool up_proto_parser_begin(up_proto_parser *parser, up_batch *batch, uint64_t most_bytes);
bool up_proto_parser_finish(up_proto_parser *parser);

/* Adds the record as a row. After a fault, the batch is as it was. */
up_fault_code up_proto_parser_add(up_proto_parser *parser, up_span record, up_fault *fault);

#endif

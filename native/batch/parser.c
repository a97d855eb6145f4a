#include "batch/parser.h"

#include <stdlib.h>

#include "batch/unpack.h"
#include "example/parser.h"
#include "proto/parser.h"
#include "tar/sample.h"

/* It has one of the two parsers. That of Examples also fills the columns for tar samples. */
struct up_parser {
    const up_schema *schema;
    up_tar_sample sample;
    up_pool *pool;
    up_example_parser *examples;
    up_proto_parser *messages;
    up_unpacker *unpacker; /* for the batch in hand, if its Examples hold packed tensors */
};

up_parser *up_parser_new(const up_schema *schema, up_pool *pool) {
    up_parser *parser = calloc(1, sizeof *parser);
    if (!parser)
        return NULL;
    parser->schema = schema;
    parser->pool = parser->sample.pool = pool;
    if (schema->nodes)
        parser->messages = up_proto_parser_new(schema, pool);
    else
        parser->examples = up_example_parser_new(schema, pool);
    if (parser->messages || parser->examples)
        return parser;
    free(parser);
    return NULL;
}

void up_parser_free(up_parser *parser) {
    if (!parser)
        return;
    up_example_parser_free(parser->examples);
    up_proto_parser_free(parser->messages);
    up_tar_sample_free(&parser->sample);
    up_unpacker_free(parser->unpacker);
    free(parser);
}

bool up_parser_begin(up_parser *parser, up_batch *batch, const up_config *config) {
    if (parser->messages)
        return up_proto_parser_begin(parser->messages, batch, config->max_record_bytes);
    bool has_packed = up_schema_has_packed(config->schema);
    up_unpacker_free(parser->unpacker); /* left by a batch that ran out of memory */
    parser->unpacker = has_packed ? up_unpacker_new(config, parser->pool) : NULL;
    return (parser->unpacker || !has_packed) && up_example_parser_begin(parser->examples, batch);
}

bool up_parser_finish(up_parser *parser) {
    up_unpacker_free(parser->unpacker);
    parser->unpacker = NULL;
    if (parser->messages)
        return up_proto_parser_finish(parser->messages);
    up_example_parser_finish(parser->examples);
    return true;
}

static up_fault_code add_sample(up_parser *parser, up_batch *batch, up_records *input,
                                up_span record, up_fault *fault) {
    up_tar_sample *sample = &parser->sample;
    up_fault_code code = up_tar_sample_open(sample, record, &fault->found);
    if (code)
        return code;
    if (!up_records_hold(input, parser->pool, sample->key_buffer))
        return UP_FAULT_MEMORY;
    up_value_source source = {sample, up_tar_sample_find};
    code = up_example_parser_add_from(parser->examples, batch, source, fault);
    if (!code && parser->schema->table && !up_tar_sample_list(sample, &batch->table))
        return UP_FAULT_MEMORY;
    return code;
}

up_fault_code up_parser_add(up_parser *parser, up_batch *batch, up_records *input, up_span record,
                            up_fault *fault) {
    if (parser->messages)
        return up_proto_parser_add(parser->messages, record, fault);
    up_fault_code code = parser->schema->samples
                             ? add_sample(parser, batch, input, record, fault)
                             : up_example_parser_add(parser->examples, batch, record, fault);
    if (!code && parser->unpacker && (code = up_unpacker_add(parser->unpacker, batch, fault)))
        up_example_parser_retract(parser->examples, batch);
    return code;
}

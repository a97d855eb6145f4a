#include "batch/batch.h"

#include <stdlib.h>

#include "batch/unpack.h"

/* Bytes values stay where they were read, unless that would keep this many times their own size
 * alive: a column of file names must not pin the images beside them. */
enum { MOST_PINNED_FACTOR = 8 };

/* A record that is parsed next may be anywhere in a shuffle window, and so not in any cache. */
enum { PREFETCH_BYTES = 2048 };

static void measure_rows(up_job *job, const up_schema *schema) {
    job->row_bytes = up_unpacked_row_bytes(schema);
    for (uint32_t i = 0; i < schema->bundle_count; i++)
        job->row_bytes += schema->bundle_row_bytes[i];
    for (uint32_t i = 0; i < schema->column_count; i++) {
        const up_column *column = &schema->columns[i];
        const up_span *spans = column->type == UP_TYPE_SPAN ? column->fallback : NULL;
        uint64_t count = column->item_values * up_max(column->key_count, 1);
        for (uint64_t value = 0; spans && value < count; value++)
            job->default_bytes += sizeof *spans + spans[value].size;
    }
}

up_job *up_job_new(const up_config *config, up_pool *pool) {
    const up_schema *schema = config->schema;
    uint32_t outputs = schema ? schema->column_count : config->scan ? 0 : config->parts;
    uint32_t bundles = schema ? schema->bundle_count : 0;
    up_job *job = calloc(1, sizeof *job + outputs * sizeof(up_output) + bundles * sizeof(up_array));
    if (!job)
        return NULL;
    job->config = config;
    job->pool = pool;
    job->output_count = outputs;
    job->bundle_count = bundles;
    if (schema)
        measure_rows(job, schema);
    job->batch.outputs = (up_output *)(job + 1);
    job->batch.bundles = (up_array *)(job->batch.outputs + outputs);
    return job;
}

static void prefetch(const up_record *record) {
    for (uint64_t at = 0; record->data && at < up_min(record->size, PREFETCH_BYTES); at += 64)
        __builtin_prefetch(record->data + at);
}

static up_fault_code add_row(up_job *job, up_parser *parser, const up_record *parts, size_t count,
                             up_fault *fault) {
    for (size_t i = 0; i < count; i++) {
        if (parts[i].fault && (!job->config->scan || up_fault_is_fatal(parts[i].fault))) {
            fault->record = parts[i];
            return parts[i].fault;
        }
    }
    if (parser) {
        up_fault_code code = up_parser_add(parser, &job->batch, &job->input,
                                           (up_span){parts->data, parts->size}, fault);
        if (code)
            fault->record = *parts;
        return code;
    }
    for (size_t i = 0; i < job->output_count; i++) {
        up_span span = {parts[i].data, parts[i].size};
        if (!up_array_append(&job->batch.outputs[i].values, job->pool, &span, sizeof span))
            return UP_FAULT_MEMORY;
    }
    return UP_FAULT_NONE;
}

static bool add_rows(up_job *job, up_parser *parser) {
    up_batch *batch = &job->batch;
    size_t parts = job->config->parts, count = up_records_count(&job->input);
    for (uint32_t slot = 0; slot < batch->slots && !batch->failed; slot++) {
        const up_record *first = &batch->records[slot * parts];
        if (parser && slot + 2 < count)
            prefetch(first + 2);
        up_fault fault = {.column = -1, .step = -1};
        up_fault_code code =
            add_row(job, parser, first, up_min(parts, count - slot * parts), &fault);
        if (code == UP_FAULT_MEMORY)
            return false;
        if (!code) {
            batch->records[batch->rows] = *first;
            batch->records[batch->rows++].slot = slot;
            continue;
        }
        fault.record.fault = (uint16_t)code;
        fault.record.slot = slot;
        if (!up_array_append(&job->faults, job->pool, &fault, sizeof fault))
            return false;
        batch->faults = (up_fault *)(void *)job->faults.data;
        batch->fault_count++;
        batch->failed = up_fault_ends_pass(code, job->config);
    }
    return true;
}

static bool fill(up_job *job, up_parser *parser) {
    if (!parser)
        return add_rows(job, NULL);
    return up_parser_begin(parser, &job->batch, job->config) && add_rows(job, parser) &&
           up_parser_finish(parser);
}

/* Decides where an output's bytes live, and sets `*shared` if that is in the read buffers. */
static bool settle_spans(up_job *job, up_output *output, bool must_copy, bool *shared) {
    up_span *spans = (up_span *)(void *)output->values.data;
    size_t count = output->values.size / sizeof *spans;
    uintptr_t low = UINTPTR_MAX, high = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        low = up_min(low, (uintptr_t)spans[i].data);
        high = up_max(high, (uintptr_t)spans[i].data + spans[i].size);
        total += spans[i].size;
    }
    if (total && !must_copy && total * MOST_PINNED_FACTOR >= job->input.held_bytes) {
        output->reach = (up_span){(const uint8_t *)low, high - low};
        return *shared = true;
    }
    uint8_t *copy = up_array_extend(&output->bytes, job->pool, total);
    output->reach = (up_span){copy, total};
    for (size_t i = 0; copy && i < count; i++) {
        spans[i].data = memcpy(copy, spans[i].data, spans[i].size);
        copy += spans[i].size;
    }
    return copy != NULL;
}

static uint64_t output_bytes(const up_output *output) {
    return output->values.size + output->lists.size + output->steps.size + output->bytes.size +
           output->shapes.size;
}

bool up_job_build(up_job *job, up_parser *parser) {
    up_batch *batch = &job->batch;
    const up_schema *schema = job->config->schema;
    size_t count = up_records_count(&job->input);
    batch->slots = (uint32_t)((count + job->config->parts - 1) / job->config->parts);
    batch->records = up_records_items(&job->input);
    if (!fill(job, parser))
        return false;

    /* A record that didn't parse is kept, so that the error can say what is in it. So are a
     * scan's entry points. */
    bool shared = job->config->scan;
    for (uint32_t i = 0; i < batch->fault_count; i++)
        shared |= batch->faults[i].record.fault >= UP_FAULT_NOT_EXAMPLE;
    if (schema && schema->table && !settle_spans(job, &batch->table, false, &shared))
        return false;
    uint64_t bytes =
        output_bytes(&batch->table) + batch->table_ints.size + batch->table_floats.size;
    for (uint32_t i = 0; i < job->output_count; i++) {
        const up_column *column = schema ? &schema->columns[i] : NULL;
        /* A default lives only as long as the schema. */
        if ((!column || (column->type == UP_TYPE_SPAN && !column->packed.packing)) &&
            !settle_spans(job, &batch->outputs[i], column && column->fallback, &shared))
            return false;
        bytes += output_bytes(&batch->outputs[i]);
    }
    for (uint32_t i = 0; i < job->bundle_count; i++)
        bytes += batch->bundles[i].size;
    job->built_bytes = bytes + (shared ? job->input.bytes : count * UP_RECORD_OVERHEAD_BYTES);
    if (!shared)
        up_records_drop_buffers(&job->input);
    return true;
}

static void free_output(up_output *output) {
    up_array_free(&output->values);
    up_array_free(&output->lists);
    up_array_free(&output->steps);
    up_array_free(&output->bytes);
    up_array_free(&output->shapes);
}

void up_batch_free(up_batch *batch) {
    up_job *job = (up_job *)batch;
    for (uint32_t i = 0; i < job->output_count; i++)
        free_output(&batch->outputs[i]);
    for (uint32_t i = 0; i < job->bundle_count; i++)
        up_array_free(&batch->bundles[i]);
    free_output(&batch->table);
    up_array_free(&batch->table_ints);
    up_array_free(&batch->table_floats);
    up_array_free(&job->faults);
    up_records_free(&job->input);
    free(job);
}

void up_batch_free_in(up_batch **holder) {
    if (*holder)
        up_batch_free(*holder);
}

up_batch *up_batch_parse_one(up_pool *pool, const up_schema *schema, const uint8_t *data,
                             size_t size) {
    up_config config = {.schema = schema, .parts = 1};
    up_parser *parser = up_parser_new(schema, pool);
    up_job *job = parser ? up_job_new(&config, pool) : NULL;
    if (job && !(up_records_add(&job->input, pool, &(up_record){.data = data, .size = size}) &&
                 up_job_build(job, parser))) {
        up_batch_free(&job->batch);
        job = NULL;
    }
    up_parser_free(parser);
    return job ? &job->batch : NULL;
}

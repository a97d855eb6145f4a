#include "recipe/program.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"

_Static_assert(sizeof(up_warp_action) == UP_ACTION_ARGUMENTS * sizeof(double),
               "the largest action");

/* No argument is larger, so each converts to an integer. */
static const double LARGEST = 1 << 30;

static double calculate(up_operation operation, double a, double b, double c) {
    switch (operation) {
    case UP_DO_ADD:
        return a + b;
    case UP_DO_SUBTRACT:
        return a - b;
    case UP_DO_MULTIPLY:
        return a * b;
    case UP_DO_DIVIDE:
        return a / b;
    case UP_DO_LESS:
        return a < b;
    case UP_DO_WHERE:
        return a ? b : c;
    case UP_DO_FLOOR:
        return floor(a);
    case UP_DO_ROUND:
        return nearbyint(a);
    case UP_DO_SQRT:
        return sqrt(a);
    case UP_DO_EXP:
        return exp(a);
    case UP_DO_LOG:
        return log(a);
    case UP_DO_SIN:
        return sin(a);
    default:
        return cos(a);
    }
}

/* A warp's places are held in 32 bits and a fraction. */
static bool stays_in_reach(const up_warp_action *warp) {
    for (const double *row = warp->matrix; row < warp->matrix + 6; row += 3)
        if (fabs(row[0]) * warp->width + fabs(row[1]) * warp->height + fabs(row[2]) > LARGEST)
            return false;
    return true;
}

static up_image_outcome admit(const up_action *action, uint32_t tables, up_image_result *result) {
    if (action->kernel <= UP_KERNEL_WARP) {
        double height = action->arguments[0], width = action->arguments[1];
        if (!(height >= 1 && width >= 1))
            return UP_IMAGE_REFUSED;
        result->height = (int64_t)fmin(height, 0x1p62);
        result->width = (int64_t)fmin(width, 0x1p62);
        if (floor(height) * floor(width) > UP_IMAGE_MOST_PIXELS)
            return UP_IMAGE_TOO_LARGE;
    }
    for (size_t i = 0; i < UP_ACTION_ARGUMENTS; i++)
        if (!(fabs(action->arguments[i]) <= LARGEST))
            return UP_IMAGE_REFUSED;
    if (action->kernel == UP_KERNEL_WARP && !stays_in_reach(&action->warp))
        return UP_IMAGE_REFUSED;
    if (action->kernel == UP_KERNEL_TABLE && action->table.number > tables)
        return UP_IMAGE_REFUSED;
    return UP_IMAGE_PENDING;
}

static up_image_outcome run(up_actions *list, const up_program *program, uint64_t key,
                            up_image_result *result) {
    size_t slots = program->most_actions + 1, count = program->instruction_count;
    up_action *next = up_scratch_fit(&list->memory, slots * sizeof *next + count * sizeof(double));
    if (!next)
        return UP_IMAGE_NO_MEMORY;
    double *values = (double *)(next + slots);
    list->actions = memset(next, 0, sizeof *next);
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (size_t at = 0; at < count && !outcome; at++) {
        const up_instruction *each = &program->instructions[at];
        switch (each->operation) {
        case UP_DO_CONSTANT:
            values[at] = each->value;
            break;
        case UP_DO_DRAW:
            values[at] = up_uniform(up_hash_in(up_hash_in(0, key), (uint64_t)each->value));
            break;
        case UP_DO_HEIGHT:
        case UP_DO_WIDTH:
            values[at] = (double)(each->operation == UP_DO_HEIGHT ? result->height : result->width);
            break;
        case UP_DO_WHEN:
            at += values[each->a] ? 0 : (size_t)each->value;
            break;
        case UP_DO_REQUIRE:
            result->refusal = values[each->a] ? 0 : (int32_t)each->value;
            outcome = result->refusal ? UP_IMAGE_REFUSED : outcome;
            break;
        case UP_DO_SET:
            next->arguments[(size_t)each->value] = values[each->a];
            break;
        case UP_DO_ACT:
            next->kernel = (up_kernel)each->value;
            outcome = admit(next, 0, result);
            memset(++next, 0, sizeof *next);
            break;
        default:
            values[at] =
                calculate(each->operation, values[each->a], values[each->b], values[each->c]);
        }
    }
    list->end = next;
    return outcome;
}

up_image_outcome up_actions_list(up_actions *list, const up_image_view *view, uint32_t height,
                                 uint32_t width, up_image_result *result) {
    result->height = height;
    result->width = width;
    if (view->program)
        return run(list, view->program, view->key, result);
    list->actions = list->end = view->actions;
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (uint32_t i = 0; i < view->action_count && !outcome; i++)
        outcome = admit(list->end++, view->table_count, result);
    return outcome;
}

uint32_t up_program_list(const up_program *program, uint64_t key, uint32_t height, uint32_t width,
                         up_action *actions, up_image_result *result) {
    up_actions list = {0};
    *result = (up_image_result){.height = height, .width = width};
    result->outcome = run(&list, program, key, result);
    uint32_t count = result->outcome ? 0 : (uint32_t)(list.end - list.actions);
    for (uint32_t i = 0; i < count; i++)
        actions[i] = list.actions[i];
    up_scratch_free(&list.memory);
    return count;
}

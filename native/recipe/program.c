#include "recipe/program.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"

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

static up_image_outcome admit(const up_action *action, up_image_result *result) {
    if (action->kernel > UP_KERNEL_WARP)
        return UP_IMAGE_PENDING;
    result->height = (int64_t)action->arguments[0];
    result->width = (int64_t)action->arguments[1];
    if (result->height < 1 || result->width < 1 ||
        (action->kernel == UP_KERNEL_WARP && !stays_in_reach(&action->warp)))
        return UP_IMAGE_REFUSED;
    bool fits = result->height * result->width <= UP_IMAGE_MOST_PIXELS;
    return fits ? UP_IMAGE_PENDING : UP_IMAGE_TOO_LARGE;
}

up_image_outcome up_actions_list(up_actions *list, const up_recipe *recipe, uint64_t key,
                                 uint32_t height, uint32_t width, up_image_result *result) {
    size_t slots = recipe->most_actions + 1, count = recipe->instruction_count;
    up_action *next = up_scratch_fit(&list->memory, slots * sizeof *next + count * sizeof(double));
    if (!next)
        return UP_IMAGE_NO_MEMORY;
    double *values = (double *)(next + slots);
    list->actions = memset(next, 0, sizeof *next);
    result->height = height;
    result->width = width;
    up_image_outcome outcome = UP_IMAGE_PENDING;
    for (size_t at = 0; at < count && !outcome; at++) {
        const up_instruction *each = &recipe->instructions[at];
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
            outcome = fabs(values[each->a]) <= LARGEST ? outcome : UP_IMAGE_REFUSED;
            break;
        case UP_DO_ACT:
            next->kernel = (up_kernel)each->value;
            outcome = admit(next, result);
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

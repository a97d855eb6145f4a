/* Gives the actions of one view, by running its program or by checking those that it has. */
#ifndef UP_PROGRAM_H
#define UP_PROGRAM_H

#include "base/scratch.h"
#include "uringpipe.h"

/* Start with zeros. It may be made again, and keeps its memory until that is freed. */
typedef struct {
    const up_action *actions, *end;
    up_scratch memory;
} up_actions;

/* Sets the result's height and width, or its `refusal`. Returns UP_IMAGE_PENDING if the actions can
 * be carried out: their arguments are finite, and no image between them is empty or too large. */
up_image_outcome up_actions_list(up_actions *list, const up_image_view *view, uint32_t height,
                                 uint32_t width, up_image_result *result);

#endif

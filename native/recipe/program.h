/* Runs a recipe's program for one image, which gives that image's actions. */
#ifndef UP_PROGRAM_H
#define UP_PROGRAM_H

#include "base/scratch.h"
#include "uringpipe.h"

typedef struct {
    up_kernel kernel;
    union {
        double arguments[sizeof(up_warp_action) / sizeof(double)];
        up_crop_action crop;
        up_resize_action resize;
        up_warp_action warp;
        up_blend_action blend;
        up_hue_action hue;
        up_curve_action curve;
        up_sharpen_action sharpen;
        up_blur_action blur;
        up_fill_action fill;
        up_patch_action patch;
    };
} up_action;

/* Start with zeros. It may be made again, and keeps its memory until that is freed. */
typedef struct {
    const up_action *actions, *end;
    up_scratch memory;
} up_actions;

/* Sets the result's height and width, or its `refusal`. Returns UP_IMAGE_PENDING if the actions can
 * be carried out: their arguments are finite, and no image between them is empty or too large. */
up_image_outcome up_actions_list(up_actions *list, const up_recipe *recipe, uint64_t key,
                                 uint32_t height, uint32_t width, up_image_result *result);

#endif

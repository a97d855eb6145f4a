/* Files of entry points, whose format docs/formats.md describes. An image's entry is found by
 * the checksums of the image's own bytes, so it can't go stale. */
#ifndef UP_POINTS_H
#define UP_POINTS_H

#include "jpeg/scan.h"

/* The points in an entry; none if it is damaged, or is another image's. */
up_entry_points up_points_in(up_span entry, up_span image);

/* Reads the image's entry into `memory`. No points if anything is missing or amiss. */
up_entry_points up_points_look_up(const char *path, up_span image, up_scratch *memory);

#endif

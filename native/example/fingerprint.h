/* FarmHash's Fingerprint64, which is what TensorFlow hashes strings into buckets with. Its values
 * are fixed for ever. The library itself is C++, and not every distribution packages it. */
#ifndef UP_FINGERPRINT_H
#define UP_FINGERPRINT_H

#include "uringpipe.h"

uint64_t up_fingerprint(up_span text);

#endif

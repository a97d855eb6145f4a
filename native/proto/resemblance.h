/* Protobuf passes over the fields that it doesn't know, so a message of another type reads as an
 * empty one. This tells the two apart, for a record in which no chosen field had a value. */
#ifndef UP_PROTO_RESEMBLANCE_H
#define UP_PROTO_RESEMBLANCE_H

#include "uringpipe.h"

/* False if the record's first fields contradict the type, or if it holds undeclared fields and not
 * one declared value. */
bool up_proto_resembles(const up_proto_message *type, up_span record);

#endif

/* Only in the library of a workspace on demand, where a program that links to the driver must ask too.
   Elsewhere cuInit stays unexported, since programs test a weak reference to it to learn of a driver. */
#include "../exports.h"

DEFINE_EXPORT(cuInit);

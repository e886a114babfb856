#include "base/cancellation.h"

namespace unbent {

void poll_cancellation() {}

}  // namespace unbent

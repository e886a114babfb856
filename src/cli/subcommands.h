#pragma once

#include "cli/flags.h"

namespace unbent::cli {

// One file each; main.cc lists them.
Action declare_run(Flags& flags);
Action declare_bench(Flags& flags);
Action declare_build(Flags& flags);
Action declare_inspect(Flags& flags);
Action declare_serve(Flags& flags);
Action declare_bisect(Flags& flags);
Action declare_trtexec(Flags& flags);

}  // namespace unbent::cli

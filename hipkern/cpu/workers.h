// Spreads the blocks of a launch over the cores.
#pragma once

#include <string>

#include "block.h"

namespace hipkern::cpu {

// The cores that this process may use.
unsigned worker_count();

// The blocks of built-in kernels may run in any order.
enum class Author { kUser, kBuiltIn };

// Returns when all blocks have run, with why one failed or an empty string. Launches from several threads take turns.
std::string run_launches(const Launch* launches, size_t count, Author author);

// Returns once the launch that another thread may be running has ended.
void wait_for_launches();
bool is_launch_running();

}  // namespace hipkern::cpu

// Lets Ctrl-C end a launch that does not end by itself.
#pragma once

#include "block.h"

namespace hipkern::cpu {

// While it lives, SIGINT reaches the program's own handler as ever, and soon afterwards makes the kernel fault.
// So it must live inside a CatchingFaults. Only one may live at a time.
class Interruptible {
 public:
  explicit Interruptible(const KernelRecord& kernel);
  ~Interruptible();

  // Whether the kernel was made to fault.
  bool interrupted() const;
};

}  // namespace hipkern::cpu

#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace gvi::loops {

/// Treats subnormal floats as zero while it lives: dead units' gradients decay into them, and
/// some processors then slow down a hundredfold.
class FlushSubnormals {
 public:
#ifdef __SSE2__
  // Setting the register stalls the processor, so a nested guard leaves it alone. Both are always
  // inlined, so that no instruction set's code can stand in for another's.
  [[gnu::always_inline]] FlushSubnormals() {
    if ((saved_ & flags) != flags) _mm_setcsr(saved_ | flags);
  }
  [[gnu::always_inline]] ~FlushSubnormals() {
    if ((saved_ & flags) != flags) _mm_setcsr(saved_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  static constexpr unsigned flags = 0x8040U;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace gvi::loops

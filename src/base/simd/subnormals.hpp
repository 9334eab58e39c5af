#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace gvi::loops {

/// Sets whether subnormal floats are treated as zero while it lives.
template <bool Flush>
class Subnormals {
 public:
#ifdef __SSE2__
  // Setting the register stalls the processor, so a nested guard leaves it alone. Both are always
  // inlined, so that no instruction set's code can stand in for another's.
  [[gnu::always_inline]] Subnormals() {
    if (wanted_ != saved_) _mm_setcsr(wanted_);
  }
  [[gnu::always_inline]] ~Subnormals() {
    if (wanted_ != saved_) _mm_setcsr(saved_);
  }
  Subnormals(const Subnormals&) = delete;
  Subnormals& operator=(const Subnormals&) = delete;

 private:
  static constexpr unsigned flags = 0x8040U;
  unsigned saved_ = _mm_getcsr();
  unsigned wanted_ = Flush ? saved_ | flags : saved_ & ~flags;
#endif
};

/// Dead units' gradients decay into them, and some processors then slow down a hundredfold.
using FlushSubnormals = Subnormals<true>;
/// For a call that may start threads, which would inherit the setting for good.
using KeepSubnormals = Subnormals<false>;

}  // namespace gvi::loops

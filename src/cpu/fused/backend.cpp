#include "cpu/fused/backend.hpp"

namespace gvi {

const detail::Backend& detail::backend_for(bool fused) {
  static const Backend plain;
  static const fused::CpuBackend cpu;
  return fused ? cpu : plain;
}

}  // namespace gvi

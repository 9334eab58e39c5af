#include <vector>

#include "kernels/kernels.hpp"

namespace gvi::kernels {

namespace baseline {
extern const Table table;
}
#ifdef GVI_X86_KERNELS
namespace avx2 {
extern const Table table;
}
namespace avx512 {
extern const Table table;
}
#endif

const Table* available(int rank) {
  static const std::vector<const Table*> tables = [] {
    std::vector<const Table*> found;
#ifdef GVI_X86_KERNELS
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
      found.push_back(&avx512::table);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(&avx2::table);
    }
#endif
    found.push_back(&baseline::table);
    return found;
  }();
  return rank < std::ssize(tables) ? tables[rank] : nullptr;
}

}  // namespace gvi::kernels

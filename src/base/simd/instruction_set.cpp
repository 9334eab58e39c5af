#include <vector>

#include "cpu/loops/loops.hpp"

namespace gvi::loops {

namespace baseline {
extern const Loops table;
}
#ifdef GVI_X86
namespace avx2 {
extern const Loops table;
}
namespace avx512 {
extern const Loops table;
}
#endif

const Loops* available(int rank) {
  static const std::vector<const Loops*> tables = [] {
    std::vector<const Loops*> found;
#ifdef GVI_X86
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

}  // namespace gvi::loops

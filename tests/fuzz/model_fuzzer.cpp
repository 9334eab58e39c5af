// Feeds a model file's reader altered bytes. Each input is resealed first, as a checksum would
// otherwise turn nearly all of them away.

#include <ATen/Parallel.h>

#include "serialise.hpp"
#include "table/io/archive.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace detail = gvi::detail;
  at::set_num_threads(1);
  std::string bytes(data, data + size);
  detail::seal_archive(bytes);
  try {
    detail::model_from_archive(detail::decode_archive(bytes, "model", "fuzz"), "fuzz").describe();
  } catch (const std::invalid_argument&) {
    return 0;
  } catch (const gvi::NumericalError&) {  // describe() predicts, and a valid file may overflow
    return 0;
  }
  return 0;
}

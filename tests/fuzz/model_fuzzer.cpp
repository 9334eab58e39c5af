// Feeds a model file's reader altered bytes, and uses whatever loads. Each input is resealed first,
// as a checksum would otherwise turn nearly all of them away.

#include <ATen/Parallel.h>

#include <random>

#include "file/serialise.hpp"
#include "table/io/archive.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using gvi::detail::Json;

/// Removes, repeats or replaces one part of `json`, at any depth.
void alter(Json& json, std::minstd_rand& random) {
  if (json.is_structured() && !json.empty() && random() % 16 != 0) {
    const auto part = std::next(json.begin(), static_cast<std::ptrdiff_t>(random() % json.size()));
    if (random() % 16 == 0) {
      json.erase(part);
    } else if (json.is_array() && random() % 16 == 0) {
      json.push_back(Json(*part));
    } else {
      alter(*part, random);
    }
  } else if (json.is_string() && random() % 4 != 0) {
    std::vector<std::uint8_t> text(256);
    const std::string old = json.get<std::string>().substr(0, text.size());
    std::ranges::copy(old, text.begin());
    text.resize(LLVMFuzzerMutate(text.data(), old.size(), text.size()));
    json = std::string(text.begin(), text.end());
  } else {
    static const Json others = Json::parse(
        R"([0, 1, 2, 3, 7, -1, 0.5, 1e-300, 1e300, 4096, 2147483648, 9223372036854775807, true, null, "", [], {}])");
    json = others[random() % others.size()];
  }
}

}  // namespace

/// Half of the changes are to the description's structure, which changed bytes seldom leave whole.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  namespace detail = gvi::detail;
  std::minstd_rand random(seed);
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  std::string bytes(data, data + size);
  detail::seal_archive(bytes);
  try {
    detail::Archive archive = detail::decode_archive(bytes, "model", "fuzz");
    Json description = detail::parse_description(archive);
    alter(description, random);
    archive.description = description.dump(-1, ' ', false, Json::error_handler_t::ignore);
    bytes = detail::encode_archive(archive, "model").substr(0, most);
  } catch (const std::exception&) {
    return LLVMFuzzerMutate(data, size, most);
  }
  std::ranges::copy(bytes, data);
  return bytes.size();
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace detail = gvi::detail;
  at::set_num_threads(1);
  std::string bytes(data, data + size);
  detail::seal_archive(bytes);
  try {
    const gvi::Model model =
        detail::model_from_archive(detail::decode_archive(bytes, "model", "fuzz"), "fuzz");
    model.describe();
    const gvi::Tensor x = model.settings().formula.empty()
                              ? model.input_scaling().shift.unsqueeze(0)
                              : torch::ones({1, std::ssize(model.encoding().input_names())});
    model.predict(x, {.draws = 2}, [](const gvi::Message& /*unread*/) {}).mean();
    model.predict_joint({.draws = 1}).function(x);
  } catch (const std::invalid_argument&) {
    return 0;
  } catch (const gvi::NumericalError&) {  // a valid file may overflow
    return 0;
  }
  return 0;
}

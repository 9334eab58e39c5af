#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "gvi/data/encoding.hpp"

namespace gvi::data_test {

using Catch::Matchers::ContainsSubstring;
using Names = std::vector<std::string>;
using Values = std::vector<double>;

/// The inputs and then the targets that a text gives when an encoding is learned from it.
inline Values encoded(const std::string& text, const ReadOptions& read = {},
                      const EncodingOptions& options = {}) {
  const Table table = Table::from_text(text, read);
  const Encoding encoding = Encoding::learn(table, options);
  Values values = encoding.inputs(table).values;
  for (const double target : encoding.targets(table).values) values.push_back(target);
  return values;
}

inline Encoding learned(const std::string& text, const EncodingOptions& options = {},
                        const OnMessage& on_message = {}) {
  return Encoding::learn(Table::from_text(text), options, on_message);
}

inline std::string repeated(const std::string& rows, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += rows;
  return text;
}

/// The message of the `std::invalid_argument` that `action` throws, or "accepted".
template <typename Action>
std::string refusal(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "accepted";
}

/// A callback that appends each notice to `log`.
inline OnMessage into(std::string& log) {
  return [&log](const Message& message) { log += message.sentence() + '\n'; };
}

class ScratchFile {
 public:
  explicit ScratchFile(const std::string& bytes)
      : path_(std::filesystem::temp_directory_path() /
              ("gvi-table-" + std::to_string(std::random_device()()) + ".csv")) {
    std::ofstream(path_, std::ios::binary) << bytes;
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gvi::data_test

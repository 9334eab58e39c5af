#pragma once

#include <torch/torch.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "gvi/gvi.hpp"

#undef CHECK  // c10's would hide Catch2's, and no assertion would count
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#ifdef __clang__
#pragma clang optimize off  // tests spend their time in the library, and compile much faster
#endif

namespace gvi::test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using Names = std::vector<std::string>;
namespace fs = std::filesystem;

constexpr auto f64 = torch::kFloat64;
constexpr auto f32 = torch::kFloat32;

inline double number(const Tensor& t) { return t.item<double>(); }
inline Tensor values(const std::vector<double>& v) { return torch::tensor(v, f64); }
inline Tensor randn(at::IntArrayRef shape) { return normal(shape, f64); }
/// The largest absolute difference; NaN if there is one.
inline double gap(const Tensor& a, const Tensor& b) {
  return number((a.to(f64) - b.to(f64)).abs().max());
}
inline fs::path source(const std::string& relative) { return fs::path(GVI_SOURCE_DIR) / relative; }

inline Tensor flat_gradient(const Tensor& value, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> parts = torch::autograd::grad({value}, parameters);
  for (Tensor& part : parts) part = part.flatten();
  return torch::cat(parts);
}

/// Moves every trainable parameter off its special starting value.
inline void shake(const torch::nn::Module& module, double size) {
  for (const Tensor& p : module.parameters()) {
    if (p.requires_grad()) p.detach().add_(size * normal(p.sizes(), p.options()));
  }
}

/// A smooth function of three inputs, with noise of sd 0.1.
inline Data toy(std::int64_t rows) {
  const Tensor x = randn({rows, 3});
  return {.x = x, .y = x.select(1, 0).sin() + 0.5 * x.select(1, 1) + 0.1 * randn({rows})};
}

inline std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline Names split(const std::string& text, char delimiter) {
  Names parts;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, delimiter);) parts.push_back(part);
  return parts;
}

/// The rows of a CSV file in tests/reference, without its header.
inline std::vector<Names> reference(const std::string& name) {
  std::vector<Names> rows;
  for (const std::string& line : split(read_text(source("tests/reference/" + name)), '\n'))
    rows.push_back(split(line, ','));
  REQUIRE(rows.size() > 1);
  return {rows.begin() + 1, rows.end()};
}

/// Collects a fit's messages.
struct Heard {
  RunOptions run(const Model* prior_from = nullptr) {
    return {.prior_from = prior_from, .on_message = listener()};
  }
  OnMessage listener() {
    return [this](const Message& message) { all.push_back(message); };
  }
  /// The warnings' codes.
  Names warnings() const {
    Names codes;
    for (const Message& message : all) {
      if (message.level == Message::Level::warning) codes.push_back(message.code);
    }
    return codes;
  }
  /// The texts of the messages with this code, joined.
  std::string text(const std::string& code) const {
    std::string joined;
    for (const Message& message : all) joined += message.code == code ? message.text : "";
    return joined;
  }

  std::vector<Message> all;
};

/// A table whose columns are named a, b, c and so on, with the last named y.
inline Table table_of(const Tensor& x, const Tensor& y) {
  std::ostringstream csv;
  csv.precision(12);
  for (std::int64_t j = 0; j < x.size(1); ++j) csv << static_cast<char>('a' + j) << ',';
  csv << "y\n";
  for (std::int64_t row = 0; row < x.size(0); ++row) {
    for (const Tensor& cell : x[row].unbind()) csv << number(cell) << ',';
    csv << number(y[row]) << '\n';
  }
  return Table::from_text(csv.str());
}

/// Sets LibTorch's thread count while it lives. Tests otherwise run on one.
struct Threads {
  explicit Threads(int count) { at::set_num_threads(count); }
  ~Threads() { at::set_num_threads(1); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
};

/// A folder that is removed afterwards.
class Folder {
 public:
  Folder() : path_((fs::temp_directory_path() / "gvi-test-XXXXXX").string()) {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  fs::path operator/(const std::string& name) const { return fs::path(path_) / name; }

 private:
  std::string path_;
};

}  // namespace gvi::test

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "table/cell/dates.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {

struct Category {
  std::string key;    ///< What cells are compared with: see `category_key`.
  std::string label;  ///< As it was first written.
  double share = 0;   ///< Its share of the rows learned from.
};

/// How one column of a table becomes numbers.
struct ColumnCode {
  enum class Kind : uint8_t { number, boolean, date, time, category };

  std::string name;
  size_t position = 0;  ///< In the table learned from.
  Kind kind = Kind::number;
  std::string unit = {};  ///< What its numbers were written with, such as "%".
  DateOrder date_order = DateOrder::unknown;
  double fill = 0;  ///< The median, which stands in for a missing cell.
  std::vector<Category> categories = {};
  bool marks_missing = false;  ///< By one more input, after the others.

  /// The number of inputs that it becomes.
  [[nodiscard]] size_t width() const {
    return (kind == Kind::category ? categories.size() : 1) + (marks_missing ? 1 : 0);
  }
};

/// What an `Encoding` holds.
struct Schema {
  size_t columns = 0;  ///< In the table learned from, counting those left out.
  bool has_header = false;
  bool imputes = true;
  Decimal decimal = Decimal::unknown;
  std::vector<ColumnCode> inputs;
  std::vector<ColumnCode> targets;

  [[nodiscard]] std::vector<std::string> category_keys() const {
    std::vector<std::string> keys;
    for (const auto* codes : {&inputs, &targets}) {
      for (const ColumnCode& code : *codes) {
        for (const Category& category : code.categories) keys.push_back(category.key);
      }
    }
    return keys;
  }

  /// The number of inputs after one-hot encoding.
  [[nodiscard]] size_t width() const {
    size_t total = 0;
    for (const ColumnCode& input : inputs) total += input.width();
    return total;
  }
};

}  // namespace gvi::detail

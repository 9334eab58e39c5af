#pragma once

#include <unordered_map>

#include "gvi/data/encoding.hpp"
#include "table/cell/dates.hpp"
#include "table/cell/values.hpp"

namespace gvi::detail {

struct Category {
  /// What other spellings of it have in common: see `spelling_key`. If it is empty, only the label
  /// itself matches.
  std::string key = {};
  std::string label;     ///< As it was first written.
  double share = 0;      ///< Its share of the rows learned from.
  bool is_pool = false;  ///< It stands for every value that is not listed. It comes last.
};

/// The categories' numbers, by label and by key.
struct CategoryIndex {
  explicit CategoryIndex(const std::vector<Category>& categories);
  std::unordered_map<std::string, double> labels, keys;
};

/// How one column of a table becomes numbers.
struct ColumnCode {
  enum class Kind : uint8_t { number, boolean, date, time, category };

  std::string name;
  size_t position = 0;  ///< In the table learned from.
  Kind kind = Kind::number;
  std::string unit = {};  ///< What its numbers or booleans were written with: "%", "y/n".
  DateOrder date_order = DateOrder::unknown;
  std::optional<bool> has_zone = {};  ///< Whether its dates have time zones, if that is known.
  double fill = 0;                    ///< The median, rounded, which stands in for a missing cell.
  std::vector<Category> categories = {};
  std::string label_type = {};  ///< Of labels that came with one: see `Column::Type`.
  bool marks_missing = false;   ///< By one more input, after the others.
  bool is_numbered = false;     ///< See `EncodingOptions::number_levels`.
  /// Whether a numbered category that it does not list gets a number of its own, below -1.
  bool numbers_new = false;
  bool is_ranked = false;  ///< Its categories came from least to most. No file keeps this.
  std::shared_ptr<const CategoryIndex> index = {};  ///< An `Encoding` makes it once.

  [[nodiscard]] bool is_one_hot() const { return !categories.empty() && !is_numbered; }
  /// The number of inputs that it becomes.
  [[nodiscard]] size_t width() const {
    return (is_one_hot() ? categories.size() : 1) + (marks_missing ? 1 : 0);
  }
};

/// What an `Encoding` holds.
struct Schema {
  size_t columns = 0;  ///< In the table learned from, counting those left out.
  bool has_header = false;
  bool imputes = true;
  Decimal decimal = Decimal::unknown;
  std::vector<std::string> na;  ///< The cells that the user declared missing.
  std::vector<ColumnCode> inputs = {};
  std::vector<ColumnCode> targets = {};

  /// The number of inputs after one-hot encoding.
  [[nodiscard]] size_t width() const {
    size_t total = 0;
    for (const ColumnCode& input : inputs) total += input.width();
    return total;
  }
};

/// Decides which columns are inputs and targets, and how each becomes numbers.
///
/// A checkpoint of format 1 or 2 holds no encoding, and goes on only from the inputs that it began
/// with. `as_format_2` gives those: every spelling is merged, and nothing is pooled or rounded.
Schema learn_schema(const Table& table, const EncodingOptions& options, const OnMessage& tell,
                    bool as_format_2 = false);

/// A column that a formula names, and how the formula uses it.
struct NamedColumn {
  enum class Use : uint8_t { levels, as_it_is, numbers };

  std::string name;
  Use use;
};

/// Every one of the columns is kept, with all its categories, and an input's are numbered.
Schema learn_named_schema(const Table& table, const std::vector<NamedColumn>& inputs,
                          const std::vector<NamedColumn>& targets, const EncodingOptions& options,
                          const OnMessage& tell);
/// For each row, whether none of its inputs is missing.
std::vector<bool> complete_rows(const Encoding& encoding, const Table& table);

// These read a column that says how rows belong together or count, and refuse a missing cell.
std::vector<double> group_keys(const Table& table, const std::string& column);
std::vector<double> time_keys(const Table& table, const std::string& column);
std::vector<double> row_weights(const Table& table, const std::string& column);

}  // namespace gvi::detail

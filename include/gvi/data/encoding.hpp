#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gvi/data/table.hpp"
#include "gvi/message.hpp"

namespace gvi {

class Encoding;

namespace detail {
struct Schema;
const Schema& schema_of(const Encoding& encoding);
Encoding encoding_of(Schema schema);
}  // namespace detail

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values = {};  ///< Row-major.
};

/// Columns are given by name or by 1-based number.
struct EncodingOptions {
  enum class Task : uint8_t {
    automatic,       ///< Classification if the target is text or boolean, else regression.
    regression,      ///< A boolean target becomes 0 and 1.
    classification,  ///< One target, whose distinct values, sorted, are the classes.
  };

  std::vector<std::string> target = {};       ///< Empty means the last column.
  std::vector<std::string> ignore = {};       ///< Columns to leave out.
  std::vector<std::string> categorical = {};  ///< Columns of categories, whatever they look like.
  std::string missing = "impute";             ///< Or "error", now and at prediction.
  Task task = Task::automatic;
  /// For validation, in tuning and calibration. Rows of one `group` stay in one fold, and that
  /// column is not an input. With a `time`, each fold is trained only on earlier rows.
  std::string group = {};
  std::string time = {};
  /// A column of numbers from 0, which is not an input: a row of weight 2 counts as two.
  std::string weight = {};
  /// Gives each column that has missing cells one more input, which is 1 where the cell is missing.
  bool mark_missing = false;
  bool targets_only = false;  ///< No column is an input, and the table may have just one.
  std::vector<double> row_weights = {};  ///< In place of a `weight` column: one for each row.
  /// A column of over 16 categories becomes one input: the category's index, or -1 if it has none.
  bool number_levels = false;
};

/// The map from a table's columns to numbers, learned once and applied to any later table.
///
/// Categories are one-hot, booleans are 0 and 1, and dates are seconds since 1970. Nothing is
/// scaled. Bad input throws `std::invalid_argument`, with the file, line and column.
class Encoding {
 public:
  /// An encoding of no columns, to be assigned to.
  Encoding();

  /// Learns from the rows that have a target. Identifiers and constant columns are left out,
  /// and categories of one or two rows are pooled unless their column is `categorical`.
  static Encoding learn(const Table& table, const EncodingOptions& options,
                        const OnMessage& on_message = {});

  /// For a model fitted on plain tensors: columns "1" to "n" with the targets last, and class
  /// labels counted from "0". It knows no typical values, so it refuses missing inputs.
  static Encoding numeric(int64_t inputs, int64_t targets, int64_t classes = 0);

  /// `options`, with this encoding's `na`, and the `labels` that keep its categories from being
  /// passed over.
  [[nodiscard]] ReadOptions read_options(ReadOptions options = {}) const;

  /// One row for each row of the table, with missing cells imputed.
  ///
  /// Columns match by name, ignoring case and outer spaces. If this table or the one learned from
  /// has no header they match by position, with or without the target columns.
  [[nodiscard]] Matrix inputs(const Table& table, const OnMessage& on_message = {}) const;

  /// The targets, NaN where missing. For classification, the index into `classes()`.
  [[nodiscard]] Matrix targets(const Table& table) const;

  /// One name for each column of `inputs`, such as "price" or "colour=red".
  [[nodiscard]] const std::vector<std::string>& input_names() const;
  [[nodiscard]] const std::vector<std::string>& target_names() const;
  /// The class labels. Empty for regression.
  [[nodiscard]] const std::vector<std::string>& classes() const;

  [[nodiscard]] std::string to_json() const;
  /// Checks everything that it reads, so the text may come from an untrusted file.
  static Encoding from_json(std::string_view json);

 private:
  friend const detail::Schema& detail::schema_of(const Encoding& encoding);
  friend Encoding detail::encoding_of(detail::Schema schema);
  explicit Encoding(detail::Schema schema);

  std::shared_ptr<const detail::Schema> schema_;
  std::vector<std::string> input_names_;
  std::vector<std::string> target_names_;
  std::vector<std::string> classes_;
};

}  // namespace gvi

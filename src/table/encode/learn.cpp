#include "table/encode/learn.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>
#include <unordered_set>

#include "base/messages.hpp"
#include "base/round.hpp"
#include "table/encode/column_profile.hpp"
#include "table/encode/column_reader.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

/// The fewest rows with which a category is not rare.
constexpr double least_level_rows = 3;

class SchemaLearner {
  using Kind = ColumnCode::Kind;
  using Task = EncodingOptions::Task;

 public:
  SchemaLearner(const TableData& table, const EncodingOptions& options, const OnMessage& tell,
                bool as_format_2)
      : table_(table),
        options_(options),
        tell_(tell),
        as_format_2_(as_format_2),
        index_(table.source, table.names),
        is_ignored_(chosen(options.ignore, "--ignore")),
        is_categorical_(chosen(options.categorical, "--categorical")),
        rows_(table.rows()) {
    std::iota(rows_.begin(), rows_.end(), size_t{0});
    if (!options.group.empty()) is_ignored_[index_.choose(options.group, "--group")] = true;
    if (!options.weight.empty()) is_ignored_[index_.choose(options.weight, "--weight")] = true;
  }

  Schema learn() {
    schema_.columns = table_.names.size();
    schema_.has_header = table_.has_header;
    schema_.decimal = table_.decimal;
    schema_.na = table_.na;
    schema_.imputes = options_.missing == "impute";
    const std::vector<size_t> targets = target_columns();
    for (const size_t column : targets) {
      schema_.targets.push_back(learn_target(column, targets.size()));
      is_ignored_[column] = true;
    }
    keep_rows_with_targets();
    if (options_.targets_only) return std::move(schema_);

    size_t width = 0;
    for (size_t column = 0; column < schema_.columns; ++column) {
      auto input = is_ignored_[column] ? std::nullopt : learn_input(column);
      if (!input) continue;
      input->marks_missing =
          options_.mark_missing && schema_.imputes && has_missing(column, *input);
      width += input->width();
      if (width > max_columns) {
        refuse_at(table_.source, "its categories make more than the limit of " +
                                     counted(max_columns, "input") +
                                     "; leave some out with --ignore");
      }
      schema_.inputs.push_back(*std::move(input));
    }
    if (width == 0) {
      refuse_at(table_.source,
                schema_.columns == 1
                    ? "has one column, so there are no inputs; is the --delimiter "
                      "right? --model mean needs none"
                    : "has no inputs: every column is a target, is ignored, is "
                      "constant, or has only rare values; --categorical keeps those");
    }
    return std::move(schema_);
  }

 private:
  [[nodiscard]] std::vector<bool> chosen(const std::vector<std::string>& choices,
                                         std::string_view option) const {
    std::vector<bool> is_chosen(table_.names.size());
    for (const size_t column : index_.choose(choices, option)) is_chosen[column] = true;
    return is_chosen;
  }

  [[nodiscard]] std::vector<size_t> target_columns() const {
    if (options_.target.empty()) {
      for (size_t column = table_.names.size(); column-- > 0;) {
        if (!is_ignored_[column]) return {column};
      }
      refuse_at(table_.source, "--ignore leaves no columns");
    }
    std::vector<size_t> columns;
    for (const size_t column : index_.choose(options_.target, "--target")) {
      if (is_ignored_[column])
        refuse_at(table_.where(column), "is in both --target and --ignore, --group or --weight");
      if (std::ranges::count(columns, column) > 0) {
        refuse_at(table_.where(column), "is in --target twice");
      }
      columns.push_back(column);
    }
    return columns;
  }

  [[nodiscard]] ColumnCode learn_target(size_t column, size_t targets) const {
    ColumnCode code = infer_kind(table_, column, rows_);
    const bool is_text = code.kind == Kind::category || is_exact(column);
    const bool is_label = is_text || (code.kind == Kind::boolean && targets == 1);
    if (options_.task == Task::regression || (options_.task == Task::automatic && !is_label)) {
      if (is_categorical_[column]) {
        refuse_at(table_.where(column), "is --categorical, but this model needs a numeric target");
      }
      if (code.kind == Kind::category)
        code.kind = Kind::number;  // so that its first word is refused, with its line
      return code;
    }
    if (targets > 1) {
      refuse_at(table_.where(column), "holds classes, so it must be the only --target");
    }
    // Numeric labels are read as numbers first, so that a stray word does not become a class.
    std::vector<size_t> labelled = rows_;
    if (!is_text && !has_recurring_word(column)) {
      ColumnReader reader(table_, column, code);
      std::erase_if(labelled, [&](size_t row) { return std::isnan(reader.value(row)); });
    }
    check_not_amounts(column);
    const Levels levels = levels_of(column, labelled);
    const size_t classes = levels.categories.size();
    if (classes > max_categories) {
      refuse_at(table_.where(column), "has more than the limit of " +
                                          std::to_string(max_categories) +
                                          " classes; is it the right --target?");
    }
    const auto most = [&](const auto& holds) {
      return 2 * std::ranges::count_if(levels.categories, holds) > std::ssize(levels.categories);
    };
    const bool is_unlikely =
        options_.task == Task::automatic && !is_exact(column) && classes > 50 &&
        most([](const Category& c) {
          return c.share < least_level_rows || std::ranges::any_of(c.label, is_digit);
        });
    if (classes < 2 || is_nearly_distinct(classes, levels.cells) || is_unlikely) {
      refuse_at(table_.where(column),
                "has " + counted(classes, "distinct value") + " in " +
                    counted(levels.cells, "cell") +
                    ", which are not classes to learn; is it the right --target?" +
                    (is_unlikely ? " If so, name it in --categorical" : ""));
    }
    return category_code(column, levels);
  }

  /// Whether numbered classes have one such as "3+" or "None" among them.
  [[nodiscard]] bool has_recurring_word(size_t column) const {
    std::unordered_set<std::string> words;
    return std::ranges::any_of(table_.columns[column], [&](Cell cell) {
      if (!cell.is_text() || parse_number(table_.text(cell), table_.decimal) ||
          parse_boolean(table_.text(cell)).has_value())
        return false;
      const std::string word = fold(table_.text(cell));
      return (!looks_absent(table_.text(cell)) || word == "none") && !words.insert(word).second;
    });
  }

  /// A row with some of several targets is kept, since the rest can be left out of the loss.
  void keep_rows_with_targets() {
    std::vector<bool> has_target(table_.rows());
    for (const ColumnCode& target : schema_.targets) {
      ColumnReader reader(table_, target.position, target);
      size_t present = 0;
      for (const size_t row : rows_) {
        if (!std::isnan(reader.value(row))) {
          has_target[row] = true;
          ++present;
        } else if (!schema_.imputes) {
          refuse_at(table_.where(row, target.position), "is missing, and --missing is error");
        }
      }
      if (present == 0) {
        refuse_at(table_.where(target.position), "has no values; is it the right --target?");
      }
    }
    const size_t skipped = std::erase_if(rows_, [&](size_t row) { return !has_target[row]; });
    if (skipped > 0) {
      tell_(info("no-target", table_.source, ": skipped ", counted(skipped, "row"),
                 " with no target"));
    }
  }

  [[nodiscard]] std::optional<ColumnCode> learn_input(size_t column) const {
    if (is_exact(column)) return learn_categories(column);
    ColumnCode code = infer_kind(table_, column, rows_);
    if (code.kind == Kind::category) return learn_categories(column);
    if (is_named_like_key(column) && code.kind == Kind::number && holds_keys(column)) {
      return leave_out(column, "it is an identifier");
    }

    ColumnReader reader(table_, column, code);
    std::vector<double> values;
    values.reserve(rows_.size());
    for (const size_t row : rows_) {
      if (const double value = reader.value(row); !std::isnan(value)) values.push_back(value);
    }
    if (values.empty()) return leave_out(column, "it is empty");
    const auto [least, most] = std::ranges::minmax(values);
    if (std::max(-least, most) > 0x1p53) {  // a double may not tell long keys apart
      const auto [distinct, cells] = count_distinct(table_, column, rows_);
      if (2 * distinct <= cells && distinct > std::set(values.begin(), values.end()).size())
        return learn_categories(column);
    }
    if (least == most) return leave_out(column, "it is constant");
    const auto quartile = [&](int64_t k) {
      const auto place = values.begin() + (k * (std::ssize(values) - 1) / 4);
      std::ranges::nth_element(values, place);
      return *place;
    };
    code.fill = coarsened(quartile(2), as_format_2_ ? 0 : (quartile(3) - quartile(1)) / 10);
    return code;
  }

  [[nodiscard]] bool has_missing(size_t column, const ColumnCode& code) const {
    ColumnReader reader(table_, column, code);
    return std::ranges::any_of(rows_, [&](size_t row) { return std::isnan(reader.value(row)); });
  }

  [[nodiscard]] std::optional<ColumnCode> learn_categories(size_t column) const {
    check_not_amounts(column);
    if (!is_categorical_[column] && holds_keys(column))
      return leave_out(column,
                       "nearly every row differs, as in an identifier; --categorical keeps it");
    Levels levels = levels_of(column, rows_);
    if (levels.categories.size() < 2)
      return leave_out(column, levels.cells == 0 ? "it is empty" : "it is constant");
    if (!is_categorical_[column] && !as_format_2_) pool_rare(column, levels);
    const size_t count = levels.categories.size();
    if (count < 2) return leave_out(column, "it has too few categories that are not rare");
    if (count > max_categories) {
      refuse_at(table_.where(column), "has more than the limit of " +
                                          std::to_string(max_categories) +
                                          " categories; leave it out with --ignore");
    }
    return category_code(column, levels);
  }

  /// A rare category could be one person, so its text is not kept. Nor is a pool that is as rare.
  void pool_rare(size_t column, Levels& levels) const {
    Category pool{.label = "(rare)", .is_pool = true};
    const size_t rare = std::erase_if(levels.categories, [&](const Category& category) {
      if (category.share < least_level_rows) pool.share += category.share;
      return category.share < least_level_rows;
    });
    if (rare == 0) return;
    note(column, "rare-categories",
         "set aside " + counted(rare, "value") +
             " that only one or two rows have, and did not store the text; --categorical keeps "
             "them");
    if (pool.share < least_level_rows) {
      levels.cells -= static_cast<size_t>(pool.share);
    } else {
      levels.categories.push_back(pool);
    }
  }

  [[nodiscard]] bool is_named_like_key(size_t column) const {
    return (column == 0 && table_.starts_with_index) || is_identifier_name(table_.names[column]);
  }

  [[nodiscard]] bool is_exact(size_t column) const {
    return is_categorical_[column] || !table_.label_types[column].empty();
  }

  [[nodiscard]] Levels levels_of(size_t column, RowList rows) const {
    if (as_format_2_) return count_levels(table_, column, rows, Matching::keys);
    return count_levels(table_, column, rows,
                        is_exact(column) ? Matching::exact : Matching::spellings);
  }

  [[nodiscard]] ColumnCode category_code(size_t column, Levels levels) const {
    if (!levels.merged.empty())
      note(column, "merged-spellings",
           "spellings such as " + listed(levels.merged) + " count as one category");
    if (!levels.kept_apart.empty() && !is_exact(column))
      note(column, "spellings-kept-apart",
           "values such as " + listed(levels.kept_apart) + " count as two categories");
    for (Category& category : levels.categories)
      category.share /= static_cast<double>(levels.cells);
    return {.name = table_.names[column],
            .position = column,
            .kind = Kind::category,
            .categories = std::move(levels.categories),
            .label_type = table_.label_types[column]};
  }

  /// Whether a column has no fractions, and hardly a value twice.
  [[nodiscard]] bool holds_keys(size_t column) const {
    const bool has_fraction = std::ranges::any_of(rows_, [&](size_t row) {
      const Cell cell = table_.columns[column][row];
      return cell.is_number() && cell.number() != std::floor(cell.number());
    });
    const auto [distinct, cells] = count_distinct(table_, column, rows_);
    return !has_fraction && ((is_named_like_key(column) && cells > 1 && distinct == cells) ||
                             is_nearly_distinct(distinct, cells));
  }

  static bool is_nearly_distinct(size_t distinct, size_t cells) {
    return cells >= 8 && 10 * distinct > 9 * cells;
  }

  void check_not_amounts(size_t column) const {
    const auto is_amount = [&](size_t row) {
      const Cell cell = table_.columns[column][row];
      const std::string_view text = cell.is_text() ? table_.text(cell) : "";
      return text.size() < 25 && std::ranges::any_of(text, is_digit) && has_currency(text) &&
             !looks_like_value(text);
    };
    if (is_exact(column) || 2 * std::ranges::count_if(rows_, is_amount) <= std::ssize(rows_) ||
        count_distinct(table_, column, rows_).first <= 20)
      return;
    const size_t row = *std::ranges::find_if(rows_, is_amount);
    refuse_at(
        table_.where(row, column),
        in_quotes(table_.written(row, column)) +
            " is an amount, but not one number; rewrite the column, or name it in --categorical");
  }

  void note(size_t column, const char* code, const std::string& text) const {
    tell_(about(table_.names[column], info(code, table_.where(column), ": ", text)));
  }

  [[nodiscard]] std::nullopt_t leave_out(size_t column, const std::string& reason) const {
    note(column, "column-left-out", "left out, because " + reason);
    return std::nullopt;
  }

  const TableData& table_;
  const EncodingOptions& options_;
  const OnMessage& tell_;
  bool as_format_2_;
  NameIndex index_;
  std::vector<bool> is_ignored_;
  std::vector<bool> is_categorical_;
  std::vector<size_t> rows_;
  Schema schema_;
};

}  // namespace

Schema learn_schema(const TableData& table, const EncodingOptions& options, const OnMessage& tell,
                    bool as_format_2) {
  if (options.missing != "impute" && options.missing != "error") {
    throw std::invalid_argument("--missing is " + in_quotes(options.missing) +
                                ", but must be impute or error");
  }
  return SchemaLearner(table, options, tell, as_format_2).learn();
}

}  // namespace gvi::detail

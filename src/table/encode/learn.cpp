// Decides which columns are inputs and targets, and how each becomes numbers.

#include <regex>
#include <unordered_set>

#include "base/round.hpp"
#include "table/encode/column.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

using Kind = ColumnCode::Kind;
using Task = EncodingOptions::Task;

bool is_rare(const Category& category) { return category.share < 3; }

/// Whether a label could be a name, or an amount such as "~50" or "Rs. 500".
bool is_unlike_class(const Category& category) {
  static const std::regex amount(R"([~<>(+-]*\d.{0,20}|.{1,5}(\. ?\d| \d+[.,]\d).{0,20})");
  return is_rare(category) || std::regex_match(category.label.substr(0, 40), amount);
}

bool is_nearly_distinct(size_t distinct, size_t cells) {
  return cells >= 8 && 10 * distinct > 9 * cells;
}

/// One column, with what the user said of it.
struct Learner : ColumnView {
  bool is_categorical;
  bool as_format_2;
  bool may_number;
  const OnMessage& tell;

  [[nodiscard]] bool is_exact() const { return is_categorical || !label_type().empty(); }

  /// How many different cells there are, as written, and how many in all.
  [[nodiscard]] std::pair<size_t, size_t> count_distinct() const {
    std::vector<size_t> hashes;
    for (const size_t row : rows) {
      if (cell(row).is_number()) hashes.push_back(std::hash<double>()(cell(row).number()));
      if (!is_missing(text(row))) hashes.push_back(std::hash<std::string_view>()(text(row)));
    }
    std::ranges::sort(hashes);
    return {std::ranges::unique(hashes).begin() - hashes.begin(), hashes.size()};
  }

  /// Whether it is a data frame's index, or has a name such as "id", "user_id" or "PassengerId".
  [[nodiscard]] bool is_named_like_key() const {
    static const std::regex key(
        R"(index|idx|key|no\.?|nr|#|row(id|names| ?number)?|uuid|unnamed: 0|(.*[-_. ])?id|id[_ ].*)");
    static const std::regex camel_case(".*[a-z]I[dD]");
    const std::string& name = table.names[index];
    if (index == 0 && table.starts_with_index) return true;
    return name.size() < 200 &&
           (std::regex_match(fold(name), key) || std::regex_match(name, camel_case));
  }

  /// Whether it has no fractions, and hardly a value twice.
  [[nodiscard]] bool holds_keys() const {
    const auto is_fraction = [&](size_t row) {
      return std::abs(std::fmod(cell(row).number(), 1)) > 0;
    };
    const auto [distinct, cells] = count_distinct();
    return std::ranges::none_of(rows, is_fraction) &&
           ((is_named_like_key() && cells > 1 && distinct == cells) ||
            is_nearly_distinct(distinct, cells));
  }

  void check_not_amounts() const {
    const auto is_amount = [&](size_t row) {
      return text(row).size() < 25 && std::ranges::any_of(text(row), is_digit) &&
             has_currency(text(row)) && !looks_like_value(text(row));
    };
    if (is_exact() || 2 * std::ranges::count_if(rows, is_amount) <= std::ssize(rows) ||
        count_distinct().first <= 20)
      return;
    refuse_cell(*std::ranges::find_if(rows, is_amount),
                "is an amount, but not one number; rewrite it, or use --categorical");
  }

  /// Whether numbered classes have one such as "3+" or "None" among them.
  [[nodiscard]] bool has_recurring_word() const {
    std::unordered_set<std::string> words;
    return std::ranges::any_of(rows, [&](size_t row) {
      if (parse_number(text(row), table.decimal) || parse_boolean(text(row)).has_value())
        return false;
      const std::string word = fold(text(row));
      return (!looks_absent(text(row)) || word == "none") && !words.insert(word).second;
    });
  }

  [[nodiscard]] std::vector<Category> categories(std::span<const size_t> among) const {
    const Matching matching = is_exact() ? Matching::exact : Matching::spellings;
    return count_categories({table, index, among}, as_format_2 ? Matching::keys : matching, tell);
  }

  [[nodiscard]] ColumnCode category_code(std::vector<Category> all, const char* advice,
                                         bool numbers = false) const {
    const size_t most = numbers ? max_numbered : max_categories;
    if (all.size() > most) refuse("has more than the limit of ", most, advice);
    double cells = 0;
    for (const Category& category : all) cells += category.share;
    for (Category& category : all) category.share /= cells;
    return {.name = table.names[index],
            .position = index,
            .kind = Kind::category,
            .categories = std::move(all),
            .label_type = label_type(),
            .is_numbered = numbers};
  }

  /// In the order that the labels came with, if any. Those that it lacks go last.
  [[nodiscard]] ColumnCode in_given_order(ColumnCode code, bool only_if_ranked) const {
    const auto given = table.label_orders.find(index);
    if (given == table.label_orders.end() || (only_if_ranked && !given->second.second)) return code;
    std::unordered_map<std::string_view, size_t> places;
    for (const std::string& label : given->second.first) places.emplace(label, places.size());
    std::ranges::stable_sort(code.categories, {}, [&](const Category& category) {
      return places.contains(category.label) ? places.at(category.label) : SIZE_MAX;
    });
    code.is_ranked = given->second.second;
    return code;
  }

  [[nodiscard]] ColumnCode target(Task task, bool is_only) const {
    ColumnCode code = infer_kind(*this);
    const bool is_text = code.kind == Kind::category || is_exact();
    const bool is_label = is_text || (code.kind == Kind::boolean && is_only);
    if (task == Task::regression || (task == Task::automatic && !is_label)) {
      if (is_categorical) refuse("is --categorical, but this model needs a numeric target");
      if (code.kind == Kind::category) code.kind = Kind::number;  // which refuses its first word
      return code;
    }
    if (!is_only) refuse("holds classes, so it must be the only --target");
    check_not_amounts();
    std::vector<size_t> labelled(rows.begin(), rows.end());
    if (!is_text && !has_recurring_word()) {  // so that a stray word does not become a class
      const std::vector<double> values = read_column(*this, code);
      std::erase_if(labelled, [&](size_t row) { return std::isnan(values[row]); });
    }
    const std::vector<Category> classes = categories(labelled);
    code = category_code(classes, " classes; is it the right --target?");
    const auto doubtful = std::ranges::count_if(classes, is_unlike_class);
    const bool is_unlikely = task == Task::automatic && !is_exact() && classes.size() > 50 &&
                             2 * doubtful > std::ssize(classes);
    const size_t cells = count_distinct().second;
    if (classes.size() < 2 || is_nearly_distinct(classes.size(), cells) || is_unlikely) {
      refuse("has ", counted(classes.size(), "distinct value"), " in ", counted(cells, "cell"),
             ", which are not classes to learn; is it the right --target?",
             is_unlikely ? " If so, name it in --categorical" : "");
    }
    return in_given_order(std::move(code), /*only_if_ranked=*/true);
  }

  [[nodiscard]] std::nullopt_t leave_out(const char* reason) const {
    tell(note("column-left-out", "left out, because ", reason));
    return std::nullopt;
  }

  [[nodiscard]] std::optional<ColumnCode> category_input() const {
    check_not_amounts();
    if (!is_categorical && holds_keys())
      return leave_out("nearly every row differs, as in an identifier; --categorical keeps it");
    std::vector<Category> all = categories(rows);
    if (all.size() < 2) return leave_out(all.empty() ? "it is empty" : "it is constant");
    // A rare category could be one person, so its text is not kept. Nor is a pool that is as rare.
    Category pool{.label = "(rare)", .is_pool = true};
    for (const Category& category : all) pool.share += is_rare(category) ? category.share : 0;
    if (pool.share > 0 && !is_categorical && !as_format_2) {
      tell(note("rare-categories", "did not store ", counted(std::erase_if(all, is_rare), "value"),
                " that only one or two rows have; --categorical keeps every value"));
      if (!is_rare(pool)) all.push_back(pool);
    }
    if (all.size() < 2) return leave_out("it has too few categories that are not rare");
    return category_code(all, " categories; leave it out with --ignore",
                         may_number && all.size() > 16);
  }

  [[nodiscard]] std::optional<ColumnCode> input() const {
    ColumnCode code = infer_kind(*this);
    if (is_exact() || code.kind == Kind::category) return category_input();
    if (code.kind == Kind::number && is_named_like_key() && holds_keys())
      return leave_out("it is an identifier");
    std::vector<double> values = read_column(*this, code);
    std::erase_if(values, is_nan);
    if (values.empty()) return leave_out("it is empty");
    const auto [least, most] = std::ranges::minmax(values);
    if (std::max(-least, most) > 0x1p53) {  // a double may not tell long keys apart
      const auto [distinct, cells] = count_distinct();
      if (2 * distinct <= cells && distinct > std::set(values.begin(), values.end()).size())
        return category_input();
    }
    if (least == most) return leave_out("it is constant");
    code.fill = typical_of(std::move(values));
    return code;
  }

  [[nodiscard]] ColumnCode named(NamedColumn::Use use, bool is_input) const {
    using Use = NamedColumn::Use;
    ColumnCode code = infer_kind(*this);
    const bool is_label = is_exact() || code.kind == Kind::category || code.kind == Kind::boolean;
    if (use == Use::levels || (use == Use::as_it_is && is_label)) {
      if (!is_input) return in_given_order(target(Task::classification, true), false);
      check_not_amounts();
      code = category_code(categories(rows), " categories", /*numbers=*/true);
      if (code.categories.size() < 2) refuse("has under two categories, so no formula can use it");
      code.numbers_new = true;
      return in_given_order(std::move(code), false);
    }
    if (code.kind == Kind::category) code.kind = Kind::number;  // which refuses its first word
    std::vector<double> values = read_column(*this, code);
    std::erase_if(values, is_nan);
    if (values.empty()) refuse("has no values");
    if (is_input) code.fill = typical_of(std::move(values));
    return code;
  }

  [[nodiscard]] double typical_of(std::vector<double> values) const {
    std::vector<double> some;  // enough to tell the spread
    for (size_t k = 0; k < values.size(); k += 1 + (values.size() / 1000))
      some.push_back(values[k]);
    std::ranges::sort(some);
    const double spread = some[3 * (some.size() - 1) / 4] - some[(some.size() - 1) / 4];
    const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
    std::ranges::nth_element(values, middle);
    return coarsened(*middle, as_format_2 ? 0 : spread / 10);
  }
};

/// A row with some of several targets is kept, since the rest can be left out of the loss.
void keep_rows_with_targets(const TableData& table, const Schema& schema,
                            std::vector<size_t>& rows) {
  std::vector<bool> has_target(table.rows());
  for (const ColumnCode& target : schema.targets) {
    const std::vector<double> values = read_column({table, target.position, rows}, target);
    for (const size_t row : rows) {
      if (!std::isnan(values[row])) has_target[row] = true;
      if (std::isnan(values[row]) && !schema.imputes)
        refuse_at(table.where(row, target.position), "is missing, and --missing is error");
    }
    if (std::ranges::all_of(values, is_nan))
      refuse_at(table.where(target.position), "has no values; is it the right --target?");
  }
  std::erase_if(rows, [&](size_t row) { return !has_target[row]; });
}

Schema empty_schema(const TableData& table, const EncodingOptions& options) {
  if (options.missing != "impute" && options.missing != "error")
    refuse("--missing is ", in_quotes(options.missing), ", but must be impute or error");
  return {table.names.size(), table.has_header, options.missing == "impute", table.decimal,
          table.na};
}

}  // namespace

Schema learn_named_schema(const Table& given, const std::vector<NamedColumn>& inputs,
                          const std::vector<NamedColumn>& targets, const EncodingOptions& options,
                          const OnMessage& tell) {
  const TableData& table = data_of(given);
  Schema schema = empty_schema(table, options);
  const NameIndex names(table.source, table.names);
  const std::vector<size_t> categorical = names.choose(options.categorical, "--categorical");
  const std::vector<size_t> rows = table.every_row();
  std::set<size_t> taken;
  for (const bool is_input : {false, true}) {
    for (const auto& [name, use] : is_input ? inputs : targets) {
      const size_t column = names.choose(name, "--formula");
      const Learner learner{
          {table, column, rows}, std::ranges::count(categorical, column) > 0, false, true, tell};
      if (!taken.insert(column).second) learner.refuse("is spelled in two ways in the formula");
      (is_input ? schema.inputs : schema.targets).emplace_back(learner.named(use, is_input)).name =
          name;
    }
  }
  return schema;
}

Schema learn_schema(const Table& given, const EncodingOptions& options, const OnMessage& tell,
                    bool as_format_2) {
  const TableData& table = data_of(given);
  Schema schema = empty_schema(table, options);
  const NameIndex names(table.source, table.names);
  const auto set_of = [](const auto& columns) { return std::set(columns.begin(), columns.end()); };
  std::set taken = set_of(names.choose(options.ignore, "--ignore"));
  const std::set categorical = set_of(names.choose(options.categorical, "--categorical"));
  if (!options.group.empty()) taken.insert(names.choose(options.group, "--group"));
  if (!options.weight.empty()) taken.insert(names.choose(options.weight, "--weight"));
  std::vector<size_t> rows = table.every_row();
  const auto learner = [&](size_t column) {
    return Learner{{table, column, rows},
                   categorical.contains(column),
                   as_format_2,
                   options.number_levels && !as_format_2,
                   tell};
  };

  std::vector<size_t> targets = names.choose(options.target, "--target");
  for (size_t column = schema.columns; targets.empty() && column-- > 0;) {
    if (!taken.contains(column)) targets = {column};
  }
  if (targets.empty()) refuse_at(table.source, "--ignore leaves no columns");
  for (const size_t column : targets) {
    if (!taken.insert(column).second)
      learner(column).refuse("is in --target twice, or also in --ignore, --group or --weight");
    schema.targets.push_back(learner(column).target(options.task, targets.size() == 1));
  }
  keep_rows_with_targets(table, schema, rows);
  if (const size_t skipped = table.rows() - rows.size(); skipped > 0)
    tell(info("no-target", table.source, ": skipped ", counted(skipped, "row"), " with no target"));
  if (options.targets_only) return schema;

  for (size_t column = 0, width = 0; column < schema.columns; ++column) {
    auto input = taken.contains(column) ? std::nullopt : learner(column).input();
    if (!input) continue;
    input->marks_missing = options.mark_missing && schema.imputes &&
                           std::ranges::any_of(read_column(learner(column), *input), is_nan);
    width += schema.inputs.emplace_back(*std::move(input)).width();
    if (width > max_columns) {
      refuse_at(table.source, "its categories make more than the limit of ", max_columns,
                " inputs; leave some out with --ignore");
    }
  }
  if (!schema.inputs.empty()) return schema;
  refuse_at(table.source, schema.columns == 1
                              ? "has one column, so there are no inputs; is the --delimiter right? "
                                "--model mean needs none"
                              : "has no inputs: every column is a target, is ignored, is constant, "
                                "or has only rare values; --categorical keeps those");
}

}  // namespace gvi::detail

#include "table/encode/encode.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_set>

#include "base/messages.hpp"
#include "table/encode/column_reader.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

std::vector<size_t> match_by_name(const std::vector<ColumnCode>& codes, const TableData& table) {
  const NameIndex index(table.source, table.names);
  std::vector<size_t> columns;
  std::vector<std::string> absent;
  std::vector<const ColumnCode*> matches(table.names.size());
  for (const ColumnCode& code : codes) {
    const auto column = index.find(code.name);
    if (!column) {
      absent.push_back(code.name);
      continue;
    }
    if (const ColumnCode* rival = matches[*column]) {  // "x" and "X" cannot share one column
      absent.push_back(code.name == table.names[*column] ? rival->name : code.name);
    }
    matches[*column] = &code;
    columns.push_back(*column);
  }
  if (!absent.empty()) {
    refuse_at(table.source, (absent.size() == 1 ? "has no column " : "has no columns ") +
                                listed(absent) + "; its columns are " + listed(table.names));
  }
  return columns;
}

std::vector<size_t> match_by_position(const Schema& schema, const std::vector<ColumnCode>& codes,
                                      const TableData& table) {
  const size_t width = table.names.size();
  const size_t without_targets = schema.columns - schema.targets.size();
  const bool needs_targets = &codes == &schema.targets;
  if (width != schema.columns && (needs_targets || width != without_targets)) {
    refuse_at(
        table.source,
        "has " + counted(width, "column") + ", but needs " + std::to_string(schema.columns) +
            (needs_targets ? " with the target"
                           : ", or " + std::to_string(without_targets) + " without the target") +
            ". Columns match by position, because " +
            (table.has_header ? "the model's data had no header"
                              : "it has no header; if it has, give --header"));
  }
  std::vector<size_t> columns;
  for (const ColumnCode& code : codes) {
    const auto is_left_out = [&](const ColumnCode& target) {
      return width < schema.columns && target.position < code.position;
    };
    columns.push_back(code.position -
                      static_cast<size_t>(std::ranges::count_if(schema.targets, is_left_out)));
  }
  return columns;
}

/// Refuses a column of numbers that this table may write in another way than it seems to.
void check_conventions(const Schema& schema, const ColumnCode& code, const TableData& table,
                       size_t column) {
  if (code.kind != ColumnCode::Kind::number) return;
  const bool doubts_mark = schema.decimal == Decimal::comma && table.decimal_is_assumed;
  const bool doubts_unit = table.split_at_spaces && !table.has_header && !code.unit.empty() &&
                           column + 1 < table.names.size();
  const auto is_next_category = [&](const ColumnCode& next) {
    return next.position == code.position + 1 && next.kind != ColumnCode::Kind::number;
  };
  const bool expects_word = doubts_unit && (std::ranges::any_of(schema.inputs, is_next_category) ||
                                            std::ranges::any_of(schema.targets, is_next_category));
  for (size_t row = 0; row < table.rows() && (doubts_mark || doubts_unit); ++row) {
    const Cell cell = table.columns[column][row];
    if (doubts_mark && cell.is_text() && depends_on_decimal(table.text(cell))) {
      refuse_at(table.where(row, column),
                in_quotes(table.text(cell)) +
                    " could have a decimal mark or a thousands separator, and the model's data had "
                    "decimal commas; give --decimal point or --decimal comma");
    }
    if (!doubts_unit || expects_word || !cell.is_number()) continue;
    const Cell next = table.columns[column + 1][row];
    if (next.is_text() && is_letter(table.text(next)[0]) && !looks_absent(table.text(next)) &&
        table.text(next) != code.unit) {
      refuse_at(table.where(row, column),
                in_quotes(table.text(next)) +
                    " could be this number's unit or the next column; give the --delimiter");
    }
  }
}

/// The column of `table` for each of `codes`, which are the schema's inputs or its targets.
std::vector<size_t> match_columns(const Schema& schema, const std::vector<ColumnCode>& codes,
                                  const TableData& table) {
  std::vector<size_t> columns = schema.has_header && table.has_header
                                    ? match_by_name(codes, table)
                                    : match_by_position(schema, codes, table);
  for (size_t i = 0; i < codes.size(); ++i) check_conventions(schema, codes[i], table, columns[i]);
  return columns;
}

void warn_of_lost_rows(const Schema& schema, const TableData& table, const OnMessage& tell) {
  if (table.left_out.empty()) return;
  std::unordered_set<std::string> known;
  for (const std::string& label : schema.labels()) known.insert(fold(label));
  for (const auto& [line, label] : table.left_out) {
    if (known.erase(fold(label)) == 0) continue;
    tell(warning("row-lost", at_line(table.source, line), ": ", in_quotes(label),
                 " is a known category, but its row was passed over; read the file with "
                 "Encoding::read_options"));
  }
}

Matrix zero_matrix(const TableData& table, size_t width) {
  if (table.rows() * width > max_matrix_values) {
    refuse_at(table.source, counted(table.rows(), "row") + " of " + counted(width, "input") +
                                " are more than the limit of " +
                                counted(max_matrix_values, "number") +
                                "; leave out columns of many categories with --ignore");
  }
  return {.rows = static_cast<int64_t>(table.rows()),
          .columns = static_cast<int64_t>(width),
          .values = std::vector<double>(table.rows() * width)};
}

/// Writes one column's inputs, and keeps count of the cells that it had to make up.
class InputWriter {
 public:
  InputWriter(const TableData& table, size_t column, const ColumnCode& code, bool imputes)
      : table_(table),
        column_(column),
        code_(code),
        imputes_(imputes),
        reader_(table, column, code) {}

  /// Writes to the front of `out`, which is zero, and returns the rest.
  std::span<double> write(size_t row, std::span<double> out) {
    const double value = reader_.value(row);
    const bool is_absent = std::isnan(value);
    if (is_absent) {
      if (!imputes_)
        refuse_at(table_.where(row, column_),
                  "is missing, and this model does not impute (--missing error)");
      ++missing_;
      if (code_.marks_missing) out[code_.width() - 1] = 1;
    }
    if (code_.kind != ColumnCode::Kind::category) {
      out[0] = is_absent ? code_.fill : value;
    } else if (is_absent || value == ColumnReader::unseen) {
      if (!is_absent && unseen_++ == 0) first_unseen_ = row;
      if (!is_absent && code_.categories.back().is_pool) {
        out[code_.categories.size() - 1] = 1;
      } else {
        std::ranges::transform(code_.categories, out.begin(), &Category::share);
      }
    } else {
      out[static_cast<size_t>(value)] = 1;
    }
    return out.subspan(code_.width());
  }

  void report(const OnMessage& tell) const {
    const auto note = [&](const char* code, const auto&... parts) {
      tell(about(code_.name, info(code, parts...)));
    };
    if (missing_ > 0) {
      note("imputed", table_.where(column_), ": imputed ", counted(missing_, "missing cell"));
    }
    if (unseen_ > 0) {
      note("unseen-category", table_.where(first_unseen_, column_), ": ",
           in_quotes(table_.written(first_unseen_, column_)),
           " was not seen in training, or was rare; took ", counted(unseen_, "such cell"),
           code_.categories.back().is_pool ? " as the pool of rare categories"
                                           : " as an average of the known categories");
    }
    if (reader_.assumed_date_order()) {
      note("date-order", table_.where(column_), ": read dates with the ",
           code_.date_order == DateOrder::dmy ? "day" : "month",
           " first, as in training; --dates sets the order");
    }
  }

 private:
  const TableData& table_;
  size_t column_;
  const ColumnCode& code_;
  bool imputes_;
  ColumnReader reader_;
  size_t missing_ = 0;
  size_t unseen_ = 0;
  size_t first_unseen_ = 0;
};

}  // namespace

Matrix encode_inputs(const Schema& schema, const TableData& table, const OnMessage& tell) {
  const std::vector<size_t> columns = match_columns(schema, schema.inputs, table);
  std::vector<InputWriter> writers;
  writers.reserve(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    writers.emplace_back(table, columns[i], schema.inputs[i], schema.imputes);
  }
  Matrix matrix = zero_matrix(table, schema.width());
  std::span<double> out = matrix.values;
  for (size_t row = 0; row < table.rows(); ++row) {
    for (InputWriter& writer : writers) out = writer.write(row, out);
  }
  for (const Message& remark : table.remarks) tell(remark);
  warn_of_lost_rows(schema, table, tell);
  for (const InputWriter& writer : writers) writer.report(tell);
  return matrix;
}

Matrix encode_targets(const Schema& schema, const TableData& table) {
  const std::vector<size_t> columns = match_columns(schema, schema.targets, table);
  Matrix matrix = zero_matrix(table, columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    const ColumnCode& code = schema.targets[i];
    ColumnReader reader(table, columns[i], code);
    for (size_t row = 0; row < table.rows(); ++row) {
      const double value = reader.value(row);
      if (code.kind == ColumnCode::Kind::category && value == ColumnReader::unseen) {
        refuse_at(table.where(row, columns[i]), in_quotes(table.written(row, columns[i])) +
                                                    " is not one of the classes seen in training");
      }
      matrix.values[(row * columns.size()) + i] = value;
    }
  }
  return matrix;
}

}  // namespace gvi::detail

// Applies an encoding to a table.

#include "table/encode/column.hpp"
#include "table/io/archive.hpp"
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
    refuse_at(table.source, absent.size() == 1 ? "has no column " : "has no columns ",
              listed(absent), "; its columns are ", listed(table.names));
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
        table.source, "has ", counted(width, "column"), ", but needs ", schema.columns,
        needs_targets ? " with the target" : text(", or ", without_targets, " without the target"),
        ". Columns match by position, because ",
        table.has_header ? "the model's data had no header"
                         : "it has no header; if it has, give --header");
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
void check_conventions(const Schema& schema, const ColumnCode& code, const ColumnView& column) {
  const TableData& table = column.table;
  const auto is_next_word = [&](const ColumnCode& next) {
    return next.position == code.position + 1 && next.kind != ColumnCode::Kind::number;
  };
  const bool doubts_mark = schema.decimal == Decimal::comma && table.decimal_is_assumed;
  const bool doubts_unit = table.split_at_spaces && !table.has_header && !code.unit.empty() &&
                           column.index + 1 < table.names.size() &&
                           std::ranges::none_of(schema.inputs, is_next_word) &&
                           std::ranges::none_of(schema.targets, is_next_word);
  const ColumnView next{table, column.index + 1, {}};
  for (size_t row = 0; row < table.rows() && (doubts_mark || doubts_unit); ++row) {
    if (doubts_mark && depends_on_decimal(column.text(row)))
      column.refuse_cell(row, two_decimals, ". The model's data had decimal commas");
    const std::string_view word = doubts_unit && column.cell(row).is_number() ? next.text(row) : "";
    if (!looks_absent(word) && is_letter(word[0]) && word != code.unit)
      next.refuse_cell(row, "could be the unit of the number before it; give the --delimiter");
  }
}

/// The matrix of `codes`, which are the schema's inputs or its targets. `check` sees each column's
/// values, and `write` puts one of them into its cells.
Matrix encode(const Schema& schema, const std::vector<ColumnCode>& codes, size_t width,
              const TableData& given, const auto& check, const auto& write) {
  std::optional<TableData> copy;
  if (!schema.na.empty() && std::ranges::search(given.na, schema.na).empty()) {
    copy.emplace(given).na = schema.na;
    copy->clear_missing();
  }
  const TableData& table = copy ? *copy : given;
  const std::vector<size_t> columns = schema.has_header && table.has_header
                                          ? match_by_name(codes, table)
                                          : match_by_position(schema, codes, table);
  if (table.rows() * width > max_matrix_values) {
    refuse_at(table.source, counted(table.rows(), "row"), " of ", counted(width, "input"),
              " are more than the limit of ", max_matrix_values,
              " numbers; leave out columns of many categories with --ignore");
  }
  const std::vector<size_t> rows = table.every_row();
  Matrix matrix{std::ssize(rows), static_cast<int64_t>(width),
                std::vector<double>(rows.size() * width)};
  std::vector<std::pair<size_t, std::vector<double>>> held;  // each column's offset and values
  for (size_t i = 0, offset = 0; i < codes.size(); ++i) {
    const ColumnView column{table, columns[i], rows};
    if (codes[i].kind == ColumnCode::Kind::number) check_conventions(schema, codes[i], column);
    check(column, codes[i], held.emplace_back(offset, read_column(column, codes[i])).second);
    for (size_t row = 0; codes[i].numbers_new && row < rows.size(); ++row) {
      if (double& value = held.back().second[row]; value == unseen)
        value = -2.0 - crc32(spelling_key(column, row));
    }
    offset += &codes == &schema.targets ? 1 : codes[i].width();
    if (held.size() < 8 && i + 1 < codes.size()) continue;  // enough to fill a line of the cache
    for (const size_t row : rows) {
      for (size_t k = 0; k < held.size(); ++k)
        write(codes[i + 1 - held.size() + k], held[k].second[row],
              &matrix.values[(row * width) + held[k].first]);
    }
    held.clear();
  }
  return matrix;
}

/// Writes one row's inputs for a column, into zeros.
constexpr auto write_input = [](const ColumnCode& code, double value, double* out) {
  if (std::isnan(value) && code.marks_missing) out[code.width() - 1] = 1;
  if (code.categories.empty()) {
    *out = std::isnan(value) ? code.fill : value;
  } else if (value >= 0 || (value == unseen && code.categories.back().is_pool)) {
    const size_t index = value >= 0 ? static_cast<size_t>(value) : code.categories.size() - 1;
    out[code.is_numbered ? 0 : index] = code.is_numbered ? static_cast<double>(index) : 1;
  } else if (code.is_numbered) {
    *out = std::isnan(value) ? -1 : value;
  } else {
    std::ranges::transform(code.categories, out, &Category::share);
  }
};

/// Says which of a column's values were made up or assumed.
void report(const ColumnView& column, const ColumnCode& code, const std::vector<double>& values,
            const OnMessage& tell) {
  if (const auto missing = std::ranges::count_if(values, is_nan))
    tell(column.note("imputed", "imputed ", counted(missing, "missing cell")));
  if (const auto others = code.categories.empty() ? 0 : std::ranges::count(values, unseen)) {
    const size_t row = std::ranges::find(values, unseen) - values.begin();
    tell(about(code.name,
               info("unseen-category", column.table.where(row, column.index), ": ",
                    in_quotes(column.written(row)), " was not seen in training, or was rare; took ",
                    counted(others, "such cell"),
                    code.categories.back().is_pool ? " as the pool of rare categories"
                                                   : " as an average of the known categories")));
  }
  if (code.date_order != DateOrder::unknown && column.table.open_dates.contains(column.index) &&
      column.table.date_order(column.index) == DateOrder::unknown) {
    const char* part = first_parts[static_cast<size_t>(code.date_order)];
    tell(column.note("date-order", "read dates with the ", part,
                     " first, as in training; --dates sets the order"));
  }
}

}  // namespace

std::vector<bool> complete_rows(const Encoding& encoding, const Table& table) {
  std::vector<bool> is_complete(table.rows(), true);
  const auto check = [&](const auto& /*column*/, const auto& /*code*/, const auto& values) {
    for (size_t row = 0; row < values.size(); ++row)
      is_complete[row] = is_complete[row] && !is_nan(values[row]);
  };
  const Schema& schema = schema_of(encoding);
  encode(schema, schema.inputs, schema.width(), data_of(table), check,
         [](const auto&... /*unused*/) {});
  return is_complete;
}

}  // namespace gvi::detail

namespace gvi {

Matrix Encoding::inputs(const Table& table, const OnMessage& on_message) const {
  using namespace detail;
  const OnMessage tell = listener(on_message);
  for (const Message& remark : data_of(table).remarks) tell(remark);
  std::set<std::string> known;
  if (!data_of(table).left_out.empty()) {
    for (const std::string& label : read_options().labels) known.insert(fold(label));
  }
  for (const auto& [line, label] : data_of(table).left_out) {
    if (known.erase(fold(label)) == 0) continue;
    tell(warning("row-lost", at_line(table.source(), line), ": ", in_quotes(label),
                 " is a known category, but its row was passed over; read the file with "
                 "Encoding::read_options"));
  }
  const auto check = [&](const ColumnView& column, const ColumnCode& code, const auto& values) {
    const size_t row = std::ranges::find_if(values, is_nan) - values.begin();
    if (row < values.size() && !schema_->imputes) {
      refuse_at(column.table.where(row, column.index),
                "is missing, and this model does not impute (--missing error)");
    }
    report(column, code, values, tell);
  };
  return encode(*schema_, schema_->inputs, input_names_.size(), data_of(table), check, write_input);
}

Matrix Encoding::targets(const Table& table) const {
  const auto check = [](const auto& column, const auto& code, const auto& values) {
    const size_t row = std::ranges::find(values, detail::unseen) - values.begin();
    if (!code.categories.empty() && row < values.size())
      column.refuse_cell(row, "is not one of the classes seen in training");
  };
  return detail::encode(*schema_, schema_->targets, target_names_.size(), detail::data_of(table),
                        check,
                        [](const auto& /*code*/, double value, double* out) { *out = value; });
}

}  // namespace gvi

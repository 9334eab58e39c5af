#include "gvi/data/encoding.hpp"

#include <utility>

#include "base/messages.hpp"
#include "table/encode/encode.hpp"
#include "table/encode/learn.hpp"
#include "table/encode/schema_json.hpp"
#include "table/read/limits.hpp"

namespace gvi {
namespace {

size_t checked_count(const std::string& name, int64_t count, int64_t least, size_t most) {
  if (count < least || std::cmp_greater(count, most)) {
    detail::refuse_at("gvi::Encoding", name + " is " + std::to_string(count) +
                                           ", but must be from " + std::to_string(least) + " to " +
                                           std::to_string(most));
  }
  return static_cast<size_t>(count);
}

/// Calls `encode` with the table's cells, less those that the schema declares missing.
Matrix with_missing(const detail::Schema& schema, const Table& table, const auto& encode) {
  const detail::TableData& data = detail::data_of(table);
  if (schema.na.empty() || !std::ranges::search(data.na, schema.na).empty()) return encode(data);
  detail::TableData copy = data;
  copy.na = schema.na;
  copy.clear_missing();
  return encode(copy);
}

}  // namespace

const detail::Schema& detail::schema_of(const Encoding& encoding) { return *encoding.schema_; }

Encoding detail::encoding_of(Schema schema) { return Encoding(std::move(schema)); }

Encoding::Encoding() : Encoding(detail::Schema{}) {}

Encoding::Encoding(detail::Schema schema)
    : schema_(std::make_shared<const detail::Schema>(std::move(schema))) {
  for (const detail::ColumnCode& input : schema_->inputs) {
    if (input.categories.empty()) input_names_.push_back(input.name);
    for (const auto& category : input.categories) {
      input_names_.push_back(input.name + '=' + category.label);
    }
    if (input.marks_missing) input_names_.push_back(input.name + " is missing");
  }
  for (const detail::ColumnCode& target : schema_->targets) {
    target_names_.push_back(target.name);
    for (const auto& category : target.categories) classes_.push_back(category.label);
  }
}

Encoding Encoding::learn(const Table& table, const EncodingOptions& options, const Notice& notice,
                         const OnMessage& on_message) {
  return Encoding(
      detail::learn_schema(detail::data_of(table), options, detail::listener(notice, on_message)));
}

Encoding Encoding::numeric(int64_t inputs, int64_t targets, int64_t classes) {
  const size_t input_count = checked_count("inputs", inputs, 0, detail::max_columns - 1);
  const size_t most_targets = classes == 0 ? detail::max_columns - input_count : 1;
  detail::Schema schema;
  schema.columns = input_count + checked_count("targets", targets, 1, most_targets);
  schema.imputes = false;
  for (size_t column = 0; column < schema.columns; ++column) {
    (column < input_count ? schema.inputs : schema.targets)
        .push_back({.name = std::to_string(column + 1), .position = column});
  }
  if (classes != 0) {
    const size_t count = checked_count("classes", classes, 2, detail::max_categories);
    detail::ColumnCode& target = schema.targets[0];
    target.kind = detail::ColumnCode::Kind::category;
    for (size_t index = 0; index < count; ++index) {
      target.categories.push_back({.key = std::to_string(index), .label = std::to_string(index)});
    }
  }
  return Encoding(std::move(schema));
}

ReadOptions Encoding::read_options(ReadOptions options) const {
  for (std::string& label : schema_->labels()) options.labels.push_back(std::move(label));
  options.na.insert(options.na.end(), schema_->na.begin(), schema_->na.end());
  return options;
}

Matrix Encoding::inputs(const Table& table, const Notice& notice,
                        const OnMessage& on_message) const {
  return with_missing(*schema_, table, [&](const detail::TableData& data) {
    return detail::encode_inputs(*schema_, data, detail::listener(notice, on_message));
  });
}

Matrix Encoding::targets(const Table& table) const {
  return with_missing(*schema_, table,
                      [&](const auto& data) { return encode_targets(*schema_, data); });
}

const std::vector<std::string>& Encoding::input_names() const { return input_names_; }
const std::vector<std::string>& Encoding::target_names() const { return target_names_; }
const std::vector<std::string>& Encoding::classes() const { return classes_; }

std::string Encoding::to_json() const { return detail::schema_to_json(*schema_); }

Encoding Encoding::from_json(std::string_view json) {
  return Encoding(detail::schema_from_json(json));
}

}  // namespace gvi

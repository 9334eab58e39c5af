#include "gvi/data/encoding.hpp"

#include "base/messages.hpp"
#include "table/encode/schema.hpp"
#include "table/read/limits.hpp"

namespace gvi {

const detail::Schema& detail::schema_of(const Encoding& encoding) { return *encoding.schema_; }

Encoding detail::encoding_of(Schema schema) { return Encoding(std::move(schema)); }

Encoding::Encoding() : Encoding(detail::Schema{}) {}

Encoding::Encoding(detail::Schema schema) {
  for (auto& code : schema.inputs)
    code.index = std::make_shared<detail::CategoryIndex>(code.categories);
  schema_ = std::make_shared<const detail::Schema>(std::move(schema));
  for (const detail::ColumnCode& input : schema_->inputs) {
    if (!input.is_one_hot()) input_names_.push_back(input.name);
    for (size_t k = 0; input.is_one_hot() && k < input.categories.size(); ++k)
      input_names_.push_back(input.name + '=' + input.categories[k].label);
    if (input.marks_missing) input_names_.push_back(input.name + " is missing");
  }
  for (const detail::ColumnCode& target : schema_->targets) {
    target_names_.push_back(target.name);
    for (const auto& category : target.categories) classes_.push_back(category.label);
  }
}

Encoding Encoding::learn(const Table& table, const EncodingOptions& options,
                         const OnMessage& on_message) {
  return Encoding(detail::learn_schema(table, options, detail::listener(on_message)));
}

Encoding Encoding::numeric(int64_t inputs, int64_t targets, int64_t classes) {
  const auto checked = [](const char* name, int64_t count, int64_t least, size_t most) {
    const bool fits = count >= least && std::cmp_less_equal(count, most);
    return static_cast<size_t>(detail::require(fits, "gvi::Encoding", name, count,
                                               detail::text("from ", least, " to ", most)));
  };
  const size_t input_count = checked("inputs", inputs, 0, detail::max_columns - 1);
  const size_t most_targets = classes == 0 ? detail::max_columns - input_count : 1;
  detail::Schema schema;
  schema.columns = input_count + checked("targets", targets, 1, most_targets);
  schema.imputes = false;
  for (size_t column = 0; column < schema.columns; ++column) {
    (column < input_count ? schema.inputs : schema.targets)
        .push_back({.name = std::to_string(column + 1), .position = column});
  }
  if (classes != 0) {
    const size_t count = checked("classes", classes, 2, detail::max_categories);
    detail::ColumnCode& target = schema.targets[0];
    target.kind = detail::ColumnCode::Kind::category;
    for (size_t index = 0; index < count; ++index) {
      target.categories.push_back({.key = std::to_string(index), .label = std::to_string(index)});
    }
  }
  return Encoding(std::move(schema));
}

ReadOptions Encoding::read_options(ReadOptions options) const {
  for (const auto* codes : {&schema_->inputs, &schema_->targets}) {
    for (const detail::ColumnCode& code : *codes)
      for (const auto& category : code.categories) options.labels.push_back(category.label);
  }
  options.na.insert(options.na.end(), schema_->na.begin(), schema_->na.end());
  return options;
}

const std::vector<std::string>& Encoding::input_names() const { return input_names_; }
const std::vector<std::string>& Encoding::target_names() const { return target_names_; }
const std::vector<std::string>& Encoding::classes() const { return classes_; }

}  // namespace gvi

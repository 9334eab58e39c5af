// An encoding as JSON. docs/model-format.md describes it.

#include <nlohmann/json.hpp>
#include <unordered_set>

#include "table/cell/text.hpp"
#include "table/encode/schema.hpp"
#include "table/read/limits.hpp"

namespace gvi::detail {
namespace {

constexpr size_t schema_version = 2;
/// Each input's name repeats its column's, so a small text could otherwise ask for a vast memory.
constexpr size_t max_input_name_bytes = size_t{256} << 20U;

// In the order of their enumerators.
constexpr std::array<std::string_view, 5> column_kind_names{"number", "boolean", "date", "time",
                                                            "category"};

void require_of_schema(bool holds, const std::string& fault) {
  if (!holds) refuse_at("column encoding", fault);
}

size_t json_count(const nlohmann::json& object, const std::string& key, size_t most) {
  const nlohmann::json& value = object.at(key);
  require_of_schema(value.is_number_unsigned() && value.get<size_t>() <= most,
                    key + " must be a whole number from 0 to " + std::to_string(most));
  return value.get<size_t>();
}

const nlohmann::json& json_list(const nlohmann::json& object, const char* key, size_t most) {
  const nlohmann::json& list = object.at(key);
  require_of_schema(list.is_array() && !list.empty() && list.size() <= most,
                    std::string(key) + " must be a list of 1 to " + counted(most, "item"));
  return list;
}

template <typename Enum, size_t count>
Enum enumerator_named(const std::string& name, const std::array<std::string_view, count>& names) {
  const auto found = std::ranges::find(names, name);
  require_of_schema(found != names.end(), in_quotes(name) + " is unknown to this version");
  return static_cast<Enum>(found - names.begin());
}

nlohmann::json column_to_json(const ColumnCode& code) {
  nlohmann::json column{{"name", code.name},
                        {"position", code.position},
                        {"kind", column_kind_names[static_cast<size_t>(code.kind)]}};
  if (code.kind != ColumnCode::Kind::category) column["fill"] = code.fill;
  if (code.marks_missing) column["marks_missing"] = true;
  if (code.is_numbered) column["numbered"] = true;
  if (code.numbers_new) column["numbers_new"] = true;
  if (!code.unit.empty()) column["unit"] = code.unit;
  if (code.has_zone) column["zone"] = *code.has_zone;
  if (!code.label_type.empty()) column["type"] = code.label_type;
  if (code.date_order != DateOrder::unknown) {
    column["dates"] = date_order_names[static_cast<size_t>(code.date_order)];
  }
  for (const Category& category : code.categories) {
    column["categories"].push_back(
        {{"key", category.key}, {"label", category.label}, {"share", category.share}});
    if (category.is_pool) column["categories"].back()["pool"] = true;
  }
  return column;
}

ColumnCode column_from_json(const nlohmann::json& column, size_t columns, bool is_version_1) {
  ColumnCode code{
      .name = column.at("name").get<std::string>(),
      .position = json_count(column, "position", columns - 1),
      .kind = enumerator_named<ColumnCode::Kind>(column.at("kind").get<std::string>(),
                                                 column_kind_names),
      .unit = column.value("unit", ""),
      .date_order = enumerator_named<DateOrder>(column.value("dates", ""), date_order_names),
      .label_type = column.value("type", ""),
      .marks_missing = column.value("marks_missing", false)};
  if (column.contains("zone")) code.has_zone = column.at("zone").get<bool>();
  if (code.kind != ColumnCode::Kind::category) {
    code.fill = column.at("fill").get<double>();
    require_of_schema(std::isfinite(code.fill), "fill must be finite");
    return code;
  }
  std::unordered_set<std::string> labels;
  code.is_numbered = column.value("numbered", false);
  code.numbers_new = column.value("numbers_new", false);
  for (const nlohmann::json& item :
       json_list(column, "categories", code.is_numbered ? max_numbered : max_categories)) {
    Category& category = code.categories.emplace_back(item.at("key"), item.at("label"),
                                                      item.at("share"), item.value("pool", false));
    if (is_version_1) category.key = fold(category.key);  // it folded fewer alphabets
    require_of_schema(category.share >= 0 && category.share <= 1, "share must be from 0 to 1");
    require_of_schema(
        labels.insert(category.is_pool ? std::string(1, '\0') : category.label).second,
        "a category is listed twice");
  }
  require_of_schema(labels.size() > 1, "a column needs at least two categories");
  return code;
}

void check_schema(const Schema& schema) {
  std::unordered_set<std::string_view> names;
  std::unordered_set<size_t> positions;
  size_t name_bytes = 0;
  for (const auto* codes : {&schema.inputs, &schema.targets}) {
    for (const ColumnCode& code : *codes) {
      require_of_schema(names.insert(code.name).second && positions.insert(code.position).second,
                        "two columns share a name or a position");
      name_bytes += code.name.size() * code.width();
    }
  }
  require_of_schema(name_bytes <= max_input_name_bytes, "the names of its inputs are too long");
  require_of_schema(schema.width() <= max_columns,
                    "has more than the limit of " + counted(max_columns, "input"));
  for (const ColumnCode& target : schema.targets)
    require_of_schema(
        target.categories.empty() || (schema.targets.size() == 1 && target.is_one_hot()),
        "a target with classes must be the only one");
}

}  // namespace
}  // namespace gvi::detail

std::string gvi::Encoding::to_json() const {
  using namespace detail;
  const Schema& schema = *schema_;
  nlohmann::json root{{"version", schema_version},
                      {"columns", schema.columns},
                      {"header", schema.has_header},
                      {"impute", schema.imputes}};
  if (schema.decimal == Decimal::comma) root["decimal"] = ",";
  if (!schema.na.empty()) root["na"] = schema.na;
  for (const ColumnCode& input : schema.inputs) root["inputs"].push_back(column_to_json(input));
  for (const ColumnCode& target : schema.targets) root["targets"].push_back(column_to_json(target));
  return root.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

gvi::Encoding gvi::Encoding::from_json(std::string_view json) {
  using namespace detail;
  try {
    const auto root = nlohmann::json::parse(json);
    const bool is_version_1 = root.at("version") == 1;
    require_of_schema(is_version_1 || root.at("version") == schema_version,
                      "was written by a later version");
    Schema schema;
    schema.columns = json_count(root, "columns", max_columns);
    require_of_schema(schema.columns > 0, "needs at least one column");
    schema.has_header = root.at("header").get<bool>();
    if (root.value("decimal", "") == ",") schema.decimal = Decimal::comma;
    if (root.contains("na")) json_list(root, "na", max_categories).get_to(schema.na);
    schema.imputes = root.at("impute").get<bool>();
    if (root.contains("inputs")) {
      for (const nlohmann::json& input : json_list(root, "inputs", schema.columns))
        schema.inputs.push_back(column_from_json(input, schema.columns, is_version_1));
    }
    for (const nlohmann::json& target : json_list(root, "targets", schema.columns)) {
      schema.targets.push_back(column_from_json(target, schema.columns, is_version_1));
    }
    // Under the header ",0,1", version 1 named the index "1", and the real one "1 (2)".
    if (is_version_1 && !schema.inputs.empty() && schema.inputs[0].name == "0") {
      ColumnCode& next = schema.inputs.size() > 1 ? schema.inputs[1] : schema.targets[0];
      if (next.name == "1 (2)" && next.position == 2) next.name = "1";
    }
    check_schema(schema);
    return Encoding(std::move(schema));
  } catch (const nlohmann::json::exception& error) {
    refuse_at("column encoding", "is malformed: ", error.what());
  }
}

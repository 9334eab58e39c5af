#include "prepare/dataset.hpp"

#include <bit>
#include <utility>

#include "base/memory.hpp"
#include "base/messages.hpp"
#include "base/numerics.hpp"
#include "base/parse.hpp"
#include "catalogue/catalogue.hpp"
#include "gvi/models/names.hpp"
#include "table/cell/text.hpp"
#include "table/encode/schema.hpp"

namespace gvi::detail {

namespace {

/// Every row of the table, whether or not it has a target.
Dataset all_rows(const Table& table, const Encoding& encoding, const RowColumns& named,
                 const OnMessage& tell) {
  Dataset data{.encoding = encoding,
               .x = to_tensor(encoding.inputs(table, tell)),
               .y = to_tensor(encoding.targets(table)),
               .lines = torch::empty({table.rows()}, torch::kLong),
               .source = table.source(),
               .named = named};
  auto* lines = data.lines.data_ptr<std::int64_t>();
  for (std::int64_t row = 0; row < table.rows(); ++row) lines[row] = table.line(row);
  const auto read = [&](const std::string& column, auto reader) {
    return column.empty() ? Tensor() : torch::tensor(reader(table, column), torch::kFloat64);
  };
  data.weights = read(named.weight, row_weights);
  data.groups = read(named.group, group_keys);
  data.times = read(named.time, time_keys);
  return data;
}

/// The rows that have a target, and a weight above 0.
Dataset with_targets(const Dataset& data) {
  const Tensor has_target = data.y.isnan().all(1).logical_not();
  const Tensor labelled =
      (data.weights.defined() ? has_target & (data.weights > 0) : has_target).nonzero().squeeze(1);
  return labelled.numel() == data.rows() ? data : data.select(labelled);
}

/// The rows that have every input, with the formula's targets and not yet its design.
Dataset formula_rows(const Table& table, const Formula& formula, const Tensor& y,
                     const RowColumns& named, const Tensor& weights, const OnMessage& tell) {
  Dataset data = all_rows(table, formula.encoding, named, [&](const Message& message) {
    if (tell && message.code != "imputed") tell(message);
  });
  if (weights.defined()) data.weights = weights;
  const std::vector<bool> is_complete = complete_rows(formula.encoding, table);
  const Tensor lacks = torch::tensor(std::vector<int>(is_complete.begin(), is_complete.end())) == 0;
  data.y = y.masked_fill(lacks.unsqueeze(1), NAN);
  if (const auto count = data.y.isnan().all(1).sum().item<std::int64_t>(); count > 0 && tell)
    tell(info("incomplete-rows", table.source(), ": skipped ", counted(count, "row"),
              " in which a column of the formula is missing"));
  data = with_targets(data);
  if (data.rows() == 0)
    refuse(table.source(), ": no row has a weight and every column of the formula");
  RowChecksum checksum;
  checksum.add(data.x, data.y);
  data.checksum = checksum.value();
  return data;
}

/// `learning` is the same formula, if these rows are to settle its design.
Dataset with_design(Dataset data, const std::shared_ptr<const Formula>& formula,
                    Formula* learning = nullptr) {
  try {
    if (learning != nullptr) learning->learn(data.x);
    data.x = formula->design(data.x);
  } catch (const UndefinedTerm& error) {
    refuse(at_line(data.source, data.lines[error.row].item<std::int64_t>()), ": ", error.term,
           " is not a finite number");
  }
  data.encoding = formula->design_encoding;
  data.formula = formula;
  return data;
}

/// Text has no order but the alphabet's, unless a formula or its column gives one.
void check_order(const Encoding& encoding, const Settings& settings) {
  const std::vector<std::string>& classes = encoding.classes();
  const auto is_number = [](const std::string& label) { return parse_double(label).has_value(); };
  if (settings.likelihood != "ordered" || classes.size() < 3 ||
      std::ranges::all_of(classes, is_number) || schema_of(encoding).targets[0].is_ranked ||
      (!settings.formula.empty() &&
       parse_formula(settings.formula).arguments[0].arguments.size() > 1))
    return;
  refuse("the classes ", listed(classes),
         " have no known order; give it in a formula, as in ordered(", encoding.target_names()[0],
         R"(, c("low", "middle", "high")) ~ .)");
}

Tensor checked_weights(const EncodingOptions& columns, std::int64_t rows) {
  if (!columns.weight.empty()) refuse("give either a column of weights or row weights, not both");
  Tensor weights = torch::tensor(columns.row_weights, torch::kFloat64);
  if (weights.numel() != rows)
    refuse("there are ", weights.numel(), " weights for ", rows, " rows");
  if (const Tensor bad = (~weights.isfinite() | (weights < 0)).nonzero(); bad.numel() > 0) {
    const auto row = bad[0].item<std::int64_t>();
    refuse("the weight of row ", row, " (from 0) is ", columns.row_weights[row],
           ", but must be a finite number from 0");
  }
  return weights;
}

/// The encoded table is held in float64, and again as the model's scaled copy.
void require_memory_for(const Table& table, const Encoding& encoding, const Settings& settings) {
  const auto inputs = std::ssize(encoding.input_names());
  const std::string& dtype =
      settings.dtype == "auto" ? model_traits(settings).dtype : settings.dtype;
  const std::vector<double> y = encoding.targets(table).values;
  const bool drops_rows = std::ranges::any_of(y, [](double value) { return std::isnan(value); });
  require_memory(static_cast<double>(table.rows() * inputs) *
                     (dtype == "float32" && !drops_rows ? 12.5 : 16.5),
                 text(table.source(), ": ", table.rows(), " rows of ", inputs, " inputs"),
                 "leave out columns of many categories with --ignore, or use fewer rows");
}

void report_reading(const Table& table, const Encoding& encoding, std::int64_t inputs,
                    const OnMessage& tell) {
  std::string names;
  for (const std::string& name : encoding.target_names())
    names += text(names.empty() ? "" : ", ", '"', name, '"');
  const std::size_t classes = encoding.classes().size();
  tell(info(
      "read", "read ", counted(table.rows(), "row"), " from ", table.source(),
      encoding.target_names().size() > 1 ? "; the targets are columns " : "; the target is column ",
      names, classes > 0 ? text(", with ", classes, " classes") : "",
      inputs == 1 ? "; there is " : "; there are ", counted(inputs, "input")));
}

Dataset make_formula_dataset(const Table& table, const EncodingOptions& columns,
                             const Settings& settings,
                             const std::shared_ptr<const Formula>& earlier, const OnMessage& tell) {
  const auto fresh = !earlier ? std::make_shared<Formula>(table, columns, settings, tell) : nullptr;
  const std::shared_ptr<const Formula> formula = fresh ? fresh : earlier;
  report_reading(table, formula->encoding, std::ssize(formula->encoding.input_names()), tell);
  check_order(formula->encoding, settings);
  Tensor y;
  try {
    y = fresh ? fresh->learn_targets(table) : formula->targets(table);
  } catch (const UndefinedTerm& error) {
    error.refuse_in(table);
  }
  const Tensor weights =
      columns.row_weights.empty() ? Tensor() : checked_weights(columns, table.rows());
  Dataset data =
      with_design(formula_rows(table, *formula, y, {columns.group, columns.time, columns.weight},
                               weights, tell),
                  formula, fresh.get());
  check_targets(table, y, data.encoding, settings);
  return data;
}

}  // namespace

Tensor targets_of(const Table& table, const Encoding& encoding, const Formula* formula) {
  try {
    return formula != nullptr ? formula->targets(table) : to_tensor(encoding.targets(table));
  } catch (const UndefinedTerm& error) {
    error.refuse_in(table);
  }
}

Dataset encode_rows(const Table& table, const std::shared_ptr<const Formula>& formula,
                    const RowColumns& named, const OnMessage& tell) {
  const Tensor y = targets_of(table, formula->encoding, formula.get());
  return with_design(formula_rows(table, *formula, y, named, {}, tell), formula);
}

Dataset Dataset::select(const Tensor& rows) const {
  Dataset part = *this;
  for (Tensor* each : {&part.x, &part.y, &part.lines, &part.groups, &part.times, &part.weights}) {
    if (each->defined()) *each = each->index_select(0, rows);
  }
  return part;
}

void check_targets(const Table& table, const Tensor& y, const Encoding& encoding,
                   const Settings& settings) {
  const Outcome outcome = settings.likelihood == "auto" ? Outcome::numbers : outcome_of(settings);
  if (outcome != Outcome::counts && outcome != Outcome::amounts) return;
  const auto refuse_row = [&](std::int64_t row, const auto&... what) {
    refuse(at_line(table.source(), table.line(row)), what...);
  };
  const Tensor bad = ((y < 0) | (y > y.floor())).nonzero();
  if (outcome == Outcome::counts && bad.numel() > 0) {
    const auto [row, column] =
        std::pair(bad[0][0].item<std::int64_t>(), bad[0][1].item<std::int64_t>());
    refuse_row(row, ", column \"", encoding.target_names()[column],
               "\": ", y[row][column].item<double>(), " is not a count");
  }
  const Likelihood likelihood = make_likelihood(settings.likelihood, {.targets = y.size(1)});
  const auto objection = [&](std::int64_t rows) -> std::string {
    try {
      likelihood->check(Targets(y.slice(0, 0, rows), y.options()));
      return "";
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
  };
  if (objection(y.size(0)).empty()) return;
  std::int64_t sound = 0;  // the number of rows before the first that it refuses
  for (auto stride = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(y.size(0)));
       stride > 0; stride /= 2)
    sound += objection(sound + stride).empty() ? stride : 0;
  refuse_row(sound, ": ", objection(sound + 1));
}

Dataset Dataset::with_weights(const Tensor& others) const {
  Dataset all = *this;
  all.weights = others;
  return with_targets(all);
}

Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run, int rules,
                     const std::shared_ptr<const Formula>& earlier) {
  if (settings.likelihood != "auto") {
    using Task = EncodingOptions::Task;
    const Task task =
        outcome_of(settings) == Outcome::classes ? Task::classification : Task::regression;
    if (columns.task != Task::automatic && columns.task != task) {
      refuse("likelihood ", settings.likelihood,
             " does not suit the task that was chosen for the columns");
    }
    columns.task = task;
  }
  if (run.prior_from != nullptr && !(columns.target.empty() && columns.ignore.empty() &&
                                     columns.categorical.empty() && columns.missing == "impute")) {
    refuse(
        "the model that supplies the prior also supplies the columns, so they cannot be chosen "
        "again");
  }
  if (!settings.formula.empty())
    return make_formula_dataset(table, columns, settings, earlier, listener(run.on_message));
  columns.targets_only = columns.targets_only || !model_traits(settings).has_inputs;
  columns.mark_missing = columns.mark_missing || Treatments(settings).missing;
  columns.number_levels = columns.number_levels || Treatments(settings).levels;
  const OnMessage tell = listener(run.on_message);
  const bool learns = run.prior_from == nullptr;
  const Encoding encoding = learns ? encoding_of(learn_schema(table, columns, tell, rules < 3))
                                   : run.prior_from->encoding();
  report_reading(table, encoding, std::ssize(encoding.input_names()), tell);
  check_order(encoding, settings);
  check_targets(table, targets_of(table, encoding, nullptr), encoding, settings);
  require_memory_for(table, encoding, settings);
  Dataset data = all_rows(table, encoding, {columns.group, columns.time, columns.weight},
                          [&](const Message& message) {
                            if (!learns || message.code != "unseen-category")
                              tell(message);  // those are the rare ones
                          });
  data.rules = rules;
  if (!columns.row_weights.empty()) data.weights = checked_weights(columns, table.rows());
  if (data.weights.defined() && !data.weights.any().item<bool>())
    refuse(data.source, ": every weight is zero");
  if (!columns.group.empty()) {
    tell(
        about(columns.group, info("column-left-out", "column \"", columns.group,
                                  "\" is not an input, since it says which rows belong together")));
  }
  return with_targets(data);
}

Dataset encode_rows(const Table& table, const Encoding& encoding, const RowColumns& named,
                    const OnMessage& tell) {
  return with_targets(all_rows(table, encoding, named, tell));
}

Dataset make_dataset(Data data, const Settings& settings, const RunOptions& run, int rules) {
  if (!settings.formula.empty())
    refuse("gvi::Model::fit: a formula names columns, so it needs a Table");
  if (!model_traits(settings).has_inputs && data.y.defined() && data.y.dim() > 0)
    data.x = torch::empty({data.y.size(0), 0});
  if (!data.x.defined() || !data.y.defined())
    refuse("gvi::Model::fit: the data needs both x and y");
  if (data.x.dim() != 2 || data.x.size(0) == 0 || data.y.dim() < 1 || data.y.dim() > 2 ||
      data.y.size(0) != data.x.size(0)) {
    refuse("gvi::Model::fit: x is ", data.x.sizes(), " and y is ", data.y.sizes(),
           ", but they must be [rows, inputs] and [rows] or [rows, targets]");
  }
  if (settings.likelihood == "auto" && !data.y.is_floating_point()) {
    refuse("gvi::Model::fit: y's dtype is ", data.y.dtype(),
           ", which could mean classes, counts or ",
           "measurements; set the likelihood to categorical, poisson or gaussian");
  }
  const Tensor x = on_host(data.x.detach()).contiguous();
  const Tensor y = on_host(data.y.detach()).reshape({x.size(0), -1}).contiguous();
  const Tensor bad = (x.isfinite().logical_not().any(1) | y.isinf().any(1)).nonzero();
  if (bad.numel() > 0) {
    refuse("gvi::Model::fit: row ", bad[0].item<std::int64_t>(), " (from 0) is not finite");
  }
  const bool has_classes =
      settings.likelihood != "auto" && outcome_of(settings) == Outcome::classes;
  const auto classes =
      has_classes ? y.nan_to_num(1).max().clamp(1, 1e6).item<std::int64_t>() + 1 : 0;
  Encoding encoding = Encoding::numeric(x.size(1), y.size(1), classes);
  if (run.prior_from != nullptr) {  // which also knows of classes that these rows lack
    const Encoding& earlier = run.prior_from->encoding();
    if (std::ssize(earlier.input_names()) == x.size(1) &&
        std::ssize(earlier.target_names()) == y.size(1) && earlier.classes().empty() != has_classes)
      encoding = earlier;
  }
  return {.encoding = encoding,
          .x = x,
          .y = y,
          .lines = torch::arange(1, x.size(0) + 1, torch::kLong),
          .rules = rules};
}

}  // namespace gvi::detail

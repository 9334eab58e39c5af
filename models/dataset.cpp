#include <utility>

#include "base/error.hpp"
#include "state.hpp"

namespace gvi::detail {
namespace {

/// A constant column has no spread to divide by, and rounding can fake a tiny one.
bool usable_spread(double spread, double centre) { return spread > 1e-14 * std::abs(centre); }

/// Codes such as -999 would swamp the sd, and leave the real noise under its floor.
Tensor without_wild_values(const Tensor& values) {
  const std::int64_t n = values.numel();
  const auto at = [&](std::int64_t rank) {
    return std::get<0>(values.kthvalue(rank)).item<double>();
  };
  const double low = at(1 + n / 4);
  const double high = at(n - n / 4);
  return high > low ? values.masked_select((values - (low + high) / 2).abs() <= 50 * (high - low))
                    : values;
}

}  // namespace

void check_counts(const Table& table, const Encoding& encoding, const Settings& settings) {
  if (settings.likelihood != "poisson") return;
  const Matrix y = encoding.targets(table);
  const auto bad =
      std::ranges::find_if(y.values, [](double v) { return v < 0 || v > std::floor(v); });
  if (bad == y.values.end()) return;
  const std::int64_t cell = bad - y.values.begin();
  refuse(table.source(), ", line ", table.line(cell / y.columns), ", column \"",
         encoding.target_names()[cell % y.columns], "\": ", *bad, " is not a count");
}

Tensor to_tensor(Matrix matrix) {
  const auto owner = std::make_shared<std::vector<double>>(std::move(matrix.values));
  return torch::from_blob(
      owner->data(), {matrix.rows, matrix.columns}, [owner](void* /*data*/) {}, torch::kFloat64);
}

Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run) {
  if (settings.likelihood != "auto") {
    using Task = EncodingOptions::Task;
    const Task task = is_classifier(settings) ? Task::classification : Task::regression;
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
  const Encoding encoding = run.prior_from != nullptr ? run.prior_from->encoding()
                                                      : Encoding::learn(table, columns, run.notice);
  if (run.notice) {
    std::string names;
    for (const std::string& name : encoding.target_names())
      names += text(names.empty() ? "" : ", ", '"', name, '"');
    const std::size_t classes = encoding.classes().size();
    run.notice(text("read ", table.rows(), " rows from ", table.source(), "; the target is column ",
                    names, classes > 0 ? text(", with ", classes, " classes") : "", "; there are ",
                    encoding.input_names().size(), " inputs"));
  }
  check_counts(table, encoding, settings);
  return encode_rows(table, encoding, run.notice);
}

Dataset encode_rows(const Table& table, const Encoding& encoding, const Notice& notice) {
  const Dataset data{.encoding = encoding,
                     .x = to_tensor(encoding.inputs(table, notice)),
                     .y = to_tensor(encoding.targets(table)),
                     .lines = torch::empty({table.rows()}, torch::kLong)};
  auto* lines = data.lines.data_ptr<std::int64_t>();
  for (std::int64_t row = 0; row < table.rows(); ++row) lines[row] = table.line(row);
  const Tensor labelled = data.y.isnan().all(1).logical_not().nonzero().squeeze(1);
  return labelled.numel() == data.rows() ? data : data.select(labelled);
}

Dataset make_dataset(const Data& data, const Settings& settings) {
  if (!data.x.defined() || !data.y.defined())
    refuse("gvi::Model::fit: the data needs both x and y");
  if (data.x.dim() != 2 || data.x.numel() == 0 || data.y.dim() < 1 || data.y.dim() > 2 ||
      data.y.size(0) != data.x.size(0)) {
    refuse("gvi::Model::fit: x is ", data.x.sizes(), " and y is ", data.y.sizes(),
           ", but they must be [rows, inputs] and [rows] or [rows, targets]");
  }
  if (settings.likelihood == "auto" && !data.y.is_floating_point()) {
    refuse("gvi::Model::fit: y's dtype is ", data.y.dtype(),
           ", which could mean classes, counts or ",
           "measurements; set the likelihood to categorical, poisson or gaussian");
  }
  const Tensor x = data.x.detach().to(torch::kCPU, torch::kFloat64).contiguous();
  const Tensor y =
      data.y.detach().to(torch::kCPU, torch::kFloat64).reshape({x.size(0), -1}).contiguous();
  const Tensor bad = (x.isfinite().logical_not().any(1) | y.isinf().any(1)).nonzero();
  if (bad.numel() > 0) {
    refuse("gvi::Model::fit: row ", bad[0].item<std::int64_t>(), " (from 0) is not finite");
  }
  const auto classes =
      is_classifier(settings) ? y.nan_to_num(1).max().clamp(1, 1e6).item<std::int64_t>() + 1 : 0;
  return {.encoding = Encoding::numeric(x.size(1), y.size(1), classes),
          .x = x,
          .y = y,
          .lines = torch::arange(1, x.size(0) + 1, torch::kLong)};
}

Overview overview_of(const Dataset& data, const Settings& settings) {
  if (data.whole) return *data.whole;
  const bool discrete = data.has_classes() || settings.likelihood == "poisson";
  const std::int64_t wanted = settings.model == "dgp" ? 100'000 : 1;
  return {.rows = data.rows(),
          .inputs =
              Scaling::learn(data.x, settings.scaling == "trimmed" ? "standard" : settings.scaling,
                             data.encoding.input_names()),
          .targets = Scaling::learn(data.y, discrete ? "none" : settings.scaling,
                                    data.encoding.target_names()),
          .sample = data.x.slice(0, 0, std::nullopt, (data.rows() + wanted - 1) / wanted)};
}

Scaling Scaling::learn(const Tensor& columns, const std::string& method,
                       const std::vector<std::string>& names) {
  Scaling scaling{.shift = columns.new_zeros({columns.size(1)}),
                  .scale = columns.new_ones({columns.size(1)})};
  if (method == "none") return scaling;
  for (std::int64_t j = 0; j < columns.size(1); ++j) {
    const Tensor cells = columns.select(1, j).contiguous();
    Tensor values = cells.masked_select(cells.isnan().logical_not());
    if (values.numel() == 0) continue;
    if (method == "trimmed") values = without_wild_values(values);
    const auto centre = (method == "robust" ? values.median() : values.mean()).item<double>();
    // The MAD is 0 when most values are tied, and the sd then stands in.
    double spread = method == "robust"
                        ? 1.482602218505602 * (values - centre).abs().median().item<double>()
                        : 0;
    if (!usable_spread(spread, centre)) spread = values.std(/*unbiased=*/false).item<double>();
    if (!std::isfinite(spread)) refuse("column \"", names[j], "\" has values too large to scale");
    scaling.shift[j] = centre;
    if (usable_spread(spread, centre)) scaling.scale[j] = spread;
  }
  return scaling;
}

Tensor Scaling::apply(const Tensor& columns, torch::ScalarType dtype) const {
  constexpr std::int64_t piece = 8192;  // no float64 copy of a large table
  const Tensor scaled = torch::empty(columns.sizes(), dtype);
  for (std::int64_t row = 0; row < columns.size(0); row += piece) {
    scaled.slice(0, row, row + piece).copy_((columns.slice(0, row, row + piece) - shift) / scale);
  }
  return scaled;
}

}  // namespace gvi::detail

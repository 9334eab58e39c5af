#include <utility>

#include "error.hpp"
#include "state.hpp"

namespace gvi::detail {
namespace {

/// A constant column has no spread to divide by, and rounding can fake a tiny one.
bool usable_spread(double spread, double centre) { return spread > 1e-14 * std::abs(centre); }

}  // namespace

Tensor to_tensor(Matrix matrix) {
  const auto owner = std::make_shared<std::vector<double>>(std::move(matrix.values));
  return torch::from_blob(
      owner->data(), {matrix.rows, matrix.columns}, [owner](void* /*data*/) {}, torch::kFloat64);
}

Dataset make_dataset(const Table& table, EncodingOptions columns, const Settings& settings,
                     const RunOptions& run) {
  if (settings.likelihood != "auto") {
    columns.task = is_classifier(settings) ? EncodingOptions::Task::classification
                                           : EncodingOptions::Task::regression;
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
          .inputs = Scaling::learn(data.x, settings.scaling),
          .targets = Scaling::learn(data.y, discrete ? "none" : settings.scaling),
          .sample = data.x.slice(0, 0, std::nullopt, (data.rows() + wanted - 1) / wanted)};
}

Scaling Scaling::learn(const Tensor& columns, const std::string& method) {
  Scaling scaling{.shift = columns.new_zeros({columns.size(1)}),
                  .scale = columns.new_ones({columns.size(1)})};
  if (method == "none") return scaling;
  for (std::int64_t j = 0; j < columns.size(1); ++j) {
    const Tensor cells = columns.select(1, j).contiguous();
    const Tensor values = cells.masked_select(cells.isnan().logical_not());
    if (values.numel() == 0) continue;
    const auto centre = (method == "robust" ? values.median() : values.mean()).item<double>();
    // The MAD is 0 when most values are tied, and the sd then stands in.
    double spread = method == "robust"
                        ? 1.482602218505602 * (values - centre).abs().median().item<double>()
                        : 0;
    if (!usable_spread(spread, centre)) spread = values.std(/*unbiased=*/false).item<double>();
    if (!std::isfinite(spread))
      refuse("column ", j + 1, " of the encoded table is too large to scale");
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

#include "serialise.hpp"

#include <cstring>

#include "base/error.hpp"
#include "table/io/json.hpp"

namespace gvi::detail {
namespace {

/// Calls visit(name, field) for every setting but the noise, which may be empty.
template <class S, class Visit>
void for_each_setting(S& s, Visit visit) {
  visit("model", s.model);
  visit("hidden", s.hidden);
  visit("layers", s.layers);
  visit("inducing", s.inducing);
  visit("kernel", s.kernel);
  visit("likelihood", s.likelihood);
  visit("loss", s.loss);
  visit("loss_weight", s.loss_weight);
  visit("predictive", s.predictive);
  visit("divergence", s.divergence);
  visit("divergence_weight", s.divergence_weight);
  visit("prior", s.prior);
  visit("family", s.family);
  visit("ensemble", s.ensemble);
  visit("calibrate", s.calibrate);
  visit("scaling", s.scaling);
  visit("estimator", s.estimator);
  visit("draws", s.draws);
  visit("epochs", s.epochs);
  visit("batch_size", s.batch_size);
  visit("learning_rate", s.learning_rate);
  visit("schedule", s.schedule);
  visit("seed", s.seed);
  visit("dtype", s.dtype);
  visit("fused", s.fused);
}

}  // namespace

Json settings_to_json(const Settings& settings) {
  Json json;
  for_each_setting(settings, [&](const char* name, const auto& field) { json[name] = field; });
  json["noise"] = settings.noise ? Json(*settings.noise) : Json("learn");
  return json;
}

Settings settings_from_json(const Json& json) {
  Settings settings;
  for_each_setting(settings, [&]<class Field>(const char* name, Field& field) {
    constexpr bool whole = (std::integral<Field> && !std::same_as<Field, bool>) ||
                           std::same_as<Field, std::vector<std::int64_t>>;
    (whole ? whole_field(json, name) : json.at(name)).get_to(field);
  });
  if (json.at("noise") != "learn") settings.noise = json.at("noise").get<double>();
  return settings;
}

StoredTensor store(const Tensor& tensor) {
  const Tensor values = tensor.detach().cpu().contiguous();
  return {.dtype = values.scalar_type() == torch::kFloat32 ? "F32" : "F64",
          .shape = values.sizes().vec(),
          .bytes = {static_cast<const char*>(values.data_ptr()), values.nbytes()}};
}

Tensor restore(const StoredTensor& stored) {
  if (stored.bytes.empty() && stored.shape.size() > 2) refuse("a tensor is empty");
  const Tensor tensor =
      torch::empty(stored.shape, stored.dtype == "F32" ? torch::kFloat32 : torch::kFloat64);
  if (!stored.bytes.empty())
    std::memcpy(tensor.data_ptr(), stored.bytes.data(), stored.bytes.size());
  return tensor;
}

Tensor history_to_tensor(const std::vector<Epoch>& history) {
  std::vector<double> values;
  for (const Epoch& epoch : history) values.insert(values.end(), {epoch.loss, epoch.divergence});
  return torch::tensor(values, torch::kFloat64).view({std::ssize(history), 2});
}

std::vector<Epoch> history_from_tensor(const Tensor& tensor) {
  if (tensor.dim() != 2 || tensor.size(1) != 2 || tensor.scalar_type() != torch::kFloat64) {
    refuse("the training curve has the wrong shape");
  }
  const auto values = tensor.accessor<double, 2>();
  std::vector<Epoch> history(tensor.size(0));
  for (std::int64_t i = 0; i < tensor.size(0); ++i)
    history[i] = {.loss = values[i][0], .divergence = values[i][1]};
  return history;
}

Json parse_description(const Archive& archive) {
  return Json::parse(archive.description,
                     [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
                       if (depth > 16) refuse("its description is nested too deeply");
                       return true;
                     });
}

}  // namespace gvi::detail

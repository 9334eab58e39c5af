// Losses and divergences on Python's tensors.

#include "bindings.hpp"

namespace gvi::python {
namespace {

Loss loss_named(const std::string& name, const std::string& likelihood, std::int64_t targets,
                std::int64_t classes, std::optional<double> noise, bool predictive) {
  const Likelihood made =
      make_likelihood(likelihood, {.targets = targets, .classes = classes, .fixed_sd = noise});
  const Loss loss = make_loss(name, made);
  if (!loss->likelihood() && (likelihood != "gaussian" || noise))
    throw std::invalid_argument("the loss " + name + " uses no likelihood and no noise");
  if (noise && !made->noise_log_variance().defined())
    throw std::invalid_argument("noise cannot be fixed under the " + likelihood + " likelihood");
  return predictive ? Loss(PredictiveLoss(loss)) : loss;
}

/// The likelihood's parameters and buffers, which are all that a built-in loss has.
NamedTensors tensors_of(const Loss& loss) {
  if (!loss->likelihood()) return {};
  NamedTensors all = loss->likelihood().ptr()->named_parameters().pairs();
  for (const auto& buffer : loss->likelihood().ptr()->named_buffers()) all.push_back(buffer.pair());
  return all;
}

Predictive predictive_of(const Loss& loss, const Tensor& outputs) {
  if (!loss->likelihood())
    throw std::invalid_argument("this loss has no likelihood, so it gives no predictive");
  const torch::NoGradGuard no_grad;
  const Latent latent(outputs.detach().to(torch::kCPU).to(torch::kFloat64));
  const Likelihood likelihood = loss->likelihood().as<BernoulliLikelihoodImpl>() != nullptr
                                    ? Likelihood(BernoulliLikelihood(latent.mean.size(2)))
                                    : loss->likelihood().clone();
  likelihood.ptr()->to(torch::kCPU, torch::kFloat64);
  if (latent.mean.size(2) != likelihood->outputs()) {
    throw std::invalid_argument(c10::str("the outputs are ", outputs.sizes(),
                                         ", but must be [draws, rows, ", likelihood->outputs(),
                                         "]"));
  }
  for (const Tensor& parameter : likelihood.ptr()->parameters()) parameter.requires_grad_(false);
  return {*likelihood, latent};
}

}  // namespace

void bind_pieces(py::module_& module) {
  py::class_<Loss>(module, "Loss")
      .def(py::init(&loss_named))
      .def("tensors", &tensors_of)
      .def("outputs", [](const Loss& loss, std::int64_t targets) { return loss->outputs(targets); })
      .def(
          "per_row",
          [](const Loss& loss, const Tensor& output, const Tensor& y,
             const std::optional<Tensor>& variance) {
            return loss->per_row(Latent(output, variance.value_or(Tensor())), y);
          },
          WithoutGil())
      .def(
          "criterion",
          [](const Loss& loss, const Tensor& output, const Tensor& y,
             const std::optional<Tensor>& variance, std::int64_t ignore_index,
             const std::optional<Tensor>& weight, int reduction, double smoothing) {
            return criterion(loss, output, y,
                             {ignore_index, weight.value_or(Tensor()),
                              static_cast<CriterionOptions::Reduction>(reduction), smoothing},
                             variance.value_or(Tensor()));
          },
          WithoutGil())
      .def("project",
           [](const Loss& loss) {
             if (loss->likelihood()) loss->likelihood()->project();
           })
      .def("predict", &predictive_of, WithoutGil());
  py::class_<Divergence>(module, "Divergence")
      .def(py::init(&make_divergence))
      .def(
          "forward",
          [](const Divergence& divergence, const Tensor& mean, const Tensor& sd,
             const Tensor& prior_mean,
             const Tensor& prior_sd) { return divergence(Pair(mean, sd, prior_mean, prior_sd)); },
          WithoutGil());
}

}  // namespace gvi::python

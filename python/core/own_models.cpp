// A user's own model, which is a Python function of one draw.

#include <pybind11/functional.h>

#include "background.hpp"

namespace gvi::python {
namespace {

using Optional = std::optional<Tensor>;
using Progress = std::function<void(double share)>;

/// What gvi.Fit keeps: theta, the named values, a sampler's statistics, figures and messages.
using Result = std::tuple<Tensor, Tensor, std::map<std::string, Tensor>,
                          std::map<std::string, double>, std::vector<Message>>;

class OwnModel {
 public:
  /// `define` gives the rows' losses and log densities, or None at a point that it rejects.
  OwnModel(py::function define, double loss_weight, bool record)
      : define_(std::move(define)),
        model_(one_draw_model([this](Parameters& p) { return call(p); })) {
    model_.loss_weight = loss_weight;
    model_.record = record;
  }
  OwnModel(const OwnModel&) = delete;
  OwnModel& operator=(const OwnModel&) = delete;

  Result sample(std::int64_t chains, std::int64_t warmup, std::int64_t draws, double acceptance,
                std::int64_t max_depth, std::uint64_t seed, int threads, const Progress& progress) {
    const NutsOptions options{chains,     warmup,    draws, NutsOptions().start_spread,
                              acceptance, max_depth, seed};
    return watched(progress, [&] {
      const NutsFit fit = sample_nuts(model_, {}, options,
                                      {.on_progress = [&](double share) { return goes_on(share); },
                                       .workers = threads > 0 ? threads : available_cores()});
      return Result{fit.draws.theta(), fit.draws.values(), fit.tensors, fit.figures, fit.messages};
    });
  }

  Result fit(const std::string& divergence, const std::string& family, std::int64_t steps,
             std::uint64_t seed, const Progress& progress) {
    const char* usual = model_.start.size(0) <= 300 ? "full" : "mean-field";
    BlackBoxOptions options{.family = make_family(family == "auto" ? usual : family),
                            .fit = {.epochs = steps}};
    options.fit.seed = seed;
    options.fit.on_epoch = [&](const std::vector<Epoch>& history, std::int64_t epochs) {
      return goes_on(static_cast<double>(history.size()) / static_cast<double>(epochs));
    };
    return watched(progress, [&] {
      const BlackBoxFit q = gvi::fit(model_, make_divergence(divergence), {}, options);
      return Result{q.draws.theta(), q.draws.values(), {}, q.summary.figures, q.summary.messages};
    });
  }

  Tensor densities(const Tensor& theta) {
    return watched({}, [&] { return log_densities(model_, {}, bare(theta)); });
  }
  LeaveOneOut left_out(const Tensor& theta) {
    return watched({}, [&] { return leave_one_out(model_, {}, ParameterDraws(model_, theta)); });
  }
  /// Runs the model's own code at one draw, for its named values and its loss.
  std::pair<NamedTensors, double> visit(const Tensor& theta) const {
    NamedTensors values = model_.named_values(theta);
    return {std::move(values), last_loss_.defined() ? last_loss_.sum().item<double>() : 0};
  }

 private:
  static ParameterDraws bare(const Tensor& theta) {
    return ParameterDraws(
        Posterior({.named = [](const Tensor& /*theta*/) { return NamedTensors(); }}, theta));
  }

  RowTerms call(Parameters& p) const {
    if (stop_) throw Stopped("the fit was stopped");
    const py::gil_scoped_acquire held;
    const py::object given = define_(py::cast(p, py::return_value_policy::reference));
    if (given.is_none()) throw NumericalError("the model rejected a draw");
    const auto [losses, densities] = given.cast<std::pair<Optional, Optional>>();
    last_loss_ = losses ? losses->detach() : Tensor();
    return {losses.value_or(Tensor()), densities.value_or(Tensor())};
  }

  bool goes_on(double share) {
    share_ = share;
    return !stop_;
  }

  template <class Work>
  std::invoke_result_t<Work> watched(const Progress& progress, const Work& work) {
    const auto alone = [&] {
      const OneThread one;
      return work();
    };
    return interruptibly(alone, stop_, [&] { progress ? progress(share_) : void(); });
  }

  std::atomic<bool> stop_ = false;
  std::atomic<double> share_ = 0;
  mutable Tensor last_loss_;
  py::function define_;
  BlackBoxModel model_;
};

Tensor add_parameters(Parameters& p, const std::string& name, std::int64_t count,
                      const std::function<Tensor(const Tensor&)>& log_density,
                      const std::optional<std::pair<Tensor, Tensor>>& beta,
                      const std::vector<Tensor>& lowers, const std::vector<Tensor>& uppers,
                      bool ordered) {
  Distribution prior = beta          ? dist::beta(beta->first, beta->second)
                       : log_density ? Distribution(log_density)
                                     : dist::flat();
  for (const Tensor& lower : lowers) prior = prior.above(lower);
  for (const Tensor& upper : uppers) prior = prior.below(upper);
  return p.add(name, ordered ? prior.ordered() : prior, count);
}

Tensor score_observed(ObservedLoss& loss, const std::string& shape, const Tensor& y,
                      const Tensor& centre, const Optional& scale, double dof,
                      const std::function<Tensor(const Tensor&)>& log_density,
                      const Optional& lower, const Optional& upper) {
  using enum Observed::Shape;
  static const std::map<std::string, Observed::Shape> shapes{
      {"normal", normal},   {"laplace", laplace}, {"student_t", student_t},
      {"poisson", poisson}, {"classes", classes}, {"continuous", continuous},
      {"counts", counts}};
  return loss({shapes.at(shape), centre, scale.value_or(Tensor()), dof, log_density,
               lower.value_or(Tensor()), upper.value_or(Tensor())},
              y);
}

NamedTensors summary_columns(const Tensor& values, double level, bool are_chains) {
  const DrawSummary s = summarise(values, level);
  NamedTensors columns{
      {"mean", s.mean}, {"sd", s.sd}, {"lower", s.lower}, {"median", s.median}, {"upper", s.upper}};
  if (!are_chains) return columns;
  const Diagnostics d = diagnose(values);
  // A value that is constant while others move, such as a cell of a triangular factor, has none.
  const auto known = [&](const Tensor& t) { return t.masked_fill((s.sd == 0) & s.sd.any(), NAN); };
  columns.insert(columns.end(), {{"mean_error", known(d.mean_error)},
                                 {"bulk_size", known(d.bulk_size)},
                                 {"tail_size", known(d.tail_size)},
                                 {"r_hat", known(d.r_hat)}});
  return columns;
}

}  // namespace

void bind_own_models(py::module_& module) {
  using Map = std::function<std::pair<Tensor, Tensor>(const Tensor&)>;
  py::class_<Parameters>(module, "Parameters")
      .def("add", &add_parameters)
      .def("add_mapped",
           py::overload_cast<const std::string&, std::int64_t, const Map&>(&Parameters::add))
      .def("derive", &Parameters::derive);
  py::class_<ObservedLoss>(module, "ObservedLoss")
      .def(py::init([](const std::string& name) {
        return ObservedLoss(
            [name](const Likelihood& likelihood) { return make_loss(name, likelihood); });
      }))
      .def("score", &score_observed);
  py::class_<LeaveOneOut>(module, "LeaveOneOut")
      .def_readonly("score", &LeaveOneOut::score)
      .def_readonly("standard_error", &LeaveOneOut::standard_error)
      .def_readonly("parameters", &LeaveOneOut::parameters)
      .def_readonly("rows", &LeaveOneOut::rows)
      .def_readonly("k", &LeaveOneOut::k)
      .def_readonly("messages", &LeaveOneOut::messages);
  py::class_<OwnModel>(module, "OwnModel")
      .def(py::init<py::function, double, bool>())
      .def("sample", &OwnModel::sample)
      .def("fit", &OwnModel::fit)
      .def("log_densities", &OwnModel::densities)
      .def("leave_one_out", &OwnModel::left_out)
      .def("visit", &OwnModel::visit);
  module.def("summarise", &summary_columns, WithoutGil());
  module.def("compare", [](double first, const Tensor& first_rows, double second,
                           const Tensor& second_rows) {
    return compare({.score = first, .rows = first_rows}, {.score = second, .rows = second_rows});
  });
}

}  // namespace gvi::python

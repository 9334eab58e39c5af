#pragma once

#include "gvi/models/effects.hpp"
#include "plot/plot.hpp"
#include "scoring.hpp"

/// The sections of `gvi report`, as HTML in which all of a user's text is escaped.
namespace gvi::cli::page {

constexpr int digits = 3;  // significant ones, in every figure

inline plot::Values values_of(const Tensor& tensor) {
  const Tensor flat = tensor.to(torch::kFloat64).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

inline std::string cell(std::string_view tag, const std::string& text) {
  return fmt::format("<{0}>{1}</{0}>", tag, plot::escape(text));
}

/// Figures that flow into as many columns as the screen has room for.
inline std::string flowing(const std::string& figures) {
  return "<div class=figures>" + figures + "</div>";
}

inline std::string flowing(const std::vector<plot::Panel>& panels) {
  std::string figures;
  for (const plot::Panel& panel : panels) figures += plot::svg({panel}, 1);
  return flowing(figures);
}

/// What the residuals are also plotted against.
struct TimeAxis {
  plot::Axis axis;
  Tensor values;  // [rows]
};

/// `rows` is [rows, targets, 5]: the truth, the mean, the interval's ends, the truth's quantile.
std::string regression_section(const Tensor& rows, const std::vector<std::string>& targets,
                               double level, const TimeAxis& time);
/// `rows` is [rows, 3]: the true class, the predicted class and its probability.
std::string classification_section(const Tensor& rows, const std::vector<std::string>& classes);

std::string effects_section(const std::vector<Effect>& effects, const Model& model, double level);
/// `facts` are those of Model::describe().
std::string coefficients_section(const Json& facts);
std::string groups_section(const Json& facts);
std::string training_section(const Model& model, bool is_sampled);
std::string discounted_section(const Json& rows, const std::string& loss);

plot::Axis axis_for(const Effect& effect);

}  // namespace gvi::cli::page

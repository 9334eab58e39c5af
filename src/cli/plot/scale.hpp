#pragma once

#include <string>
#include <vector>

#include "plot/plot.hpp"

namespace gvi::plot {

/// Maps one axis from data to pixels.
class Scale {
 public:
  struct Tick {
    double value;
    std::string label;
  };

  Scale(const Axis& axis, const Values& data, double first_pixel, double last_pixel);

  /// Not finite for a value that the axis cannot show.
  double operator()(double value) const;
  std::vector<Tick> ticks() const;

 private:
  const Axis& axis_;
  double low_, high_;  // in decades on a log axis
  double first_pixel_, last_pixel_;
};

}  // namespace gvi::plot

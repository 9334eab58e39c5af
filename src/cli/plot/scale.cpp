#include "plot/scale.hpp"

#include <spdlog/fmt/chrono.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

namespace gvi::plot {

Scale::Scale(const Axis& axis, const Values& data, double first_pixel, double last_pixel)
    : axis_(axis),
      low_(HUGE_VAL),
      high_(-HUGE_VAL),
      first_pixel_(first_pixel),
      last_pixel_(last_pixel) {
  for (double value : axis.range ? Values{axis.range->first, axis.range->second} : data) {
    if (axis.log) value = std::log10(value);
    if (!std::isfinite(value)) continue;
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }
  if (!axis.names.empty()) {
    low_ = -0.6;
    high_ = static_cast<double>(axis.names.size()) - 0.4;
  } else if (low_ > high_) {
    low_ = 0;
    high_ = 1;
  } else if (!axis.range) {
    const double margin =
        high_ - low_ > 1e-12 * std::abs(low_) ? 0.05 * (high_ - low_) : 0.5 + 0.05 * std::abs(low_);
    low_ -= margin;
    high_ += margin;
  }
}

double Scale::operator()(double value) const {
  const double share = ((axis_.log ? std::log10(value) : value) - low_) / (high_ - low_);
  return std::isfinite(share)
             ? first_pixel_ + std::clamp(share, -20.0, 20.0) * (last_pixel_ - first_pixel_)
             : share;
}

std::vector<Scale::Tick> Scale::ticks() const {
  std::vector<Tick> all;
  all.reserve(axis_.names.size());
  for (const std::string& name : axis_.names)
    all.push_back({static_cast<double>(all.size()), name});
  if (!all.empty()) return all;
  if (axis_.unit != Axis::Unit::number && std::max(-low_, high_) < 6e10) {
    for (const double share : {0.15, 0.5, 0.85}) {
      const double at = std::lerp(low_, high_, share);
      const std::tm moment = fmt::gmtime(static_cast<std::time_t>(at));
      all.push_back({at, axis_.unit == Axis::Unit::time ? fmt::format("{:%H:%M}", moment)
                         : high_ - low_ > 4 * 86'400    ? fmt::format("{:%Y-%m-%d}", moment)
                                                        : fmt::format("{:%m-%d %H:%M}", moment)});
    }
    return all;
  }
  const auto add = [&](double value) {
    const double at = axis_.log ? std::log10(value) : value;
    const double slack = 1e-9 * (high_ - low_);
    if (at >= low_ - slack && at <= high_ + slack)
      all.push_back({value, fmt::format("{:.7g}", value + 0.0)});
  };
  if (axis_.log && high_ - low_ > 0.9) {
    const int stride = 1 + static_cast<int>((high_ - low_) / 7);
    for (auto decade = static_cast<int>(std::floor(low_)); decade <= high_; decade += stride) {
      for (const double lead : high_ - low_ < 2.4 ? Values{1, 2, 5} : Values{1})
        add(lead * std::pow(10, decade));
    }
    return all;
  }
  const double from = axis_.log ? std::pow(10, low_) : low_;
  const double rough = ((axis_.log ? std::pow(10, high_) : high_) - from) / 6;
  const double unit = std::pow(10, std::floor(std::log10(rough)));
  const double step = unit * (rough <= unit       ? 1
                              : rough <= 2 * unit ? 2
                              : rough <= 5 * unit ? 5
                                                  : 10);
  for (int i = 0; i < 9; ++i) add((std::floor(from / step) + i) * step);
  return all;
}

}  // namespace gvi::plot

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// SVG figures for the report and the experiments.
namespace gvi::plot {

using Values = std::vector<double>;

enum class Mark : std::uint8_t { line, dashed, points, line_and_points };

constexpr int black = -1;
constexpr int grey = -2;

struct Series {
  std::string label = {};  // empty keeps it out of the legend
  Values x = {};
  Values y = {};
  Mark mark = Mark::line;
  int colour = 0;     // an index into a colour-blind-safe palette, or black or grey
  Values lower = {};  // with `upper`: a band around a line, or bars on points
  Values upper = {};
};

struct Axis {
  std::string label = {};
  bool log = false;
  std::optional<std::pair<double, double>> range = {};  // fitted to the data if empty
  std::vector<std::string> names = {};                  // categories at 0, 1, 2, ...
  enum class Unit : std::uint8_t {
    number,
    date,
    time
  } unit = Unit::number;  // the last two are seconds
};

struct Panel {
  std::string title = {};
  Axis x = {};
  Axis y = {};
  std::vector<Series> series = {};
};

/// The panels in a grid, over one shared legend. Points that are not finite are left out.
std::string svg(const std::vector<Panel>& panels, int columns);

/// A line for each of the y axis's names, from the top down. In each series, `y` holds their
/// values, which are bars from 0, or else points with intervals.
std::string ranked(const Panel& panel);

/// Text that is safe in XML and HTML, attributes included.
std::string escape(std::string_view text);

Values linspace(double from, double to, int count);

}  // namespace gvi::plot

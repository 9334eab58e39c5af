#include "plot/plot.hpp"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <cmath>
#include <set>

#include "plot/scale.hpp"

namespace gvi::plot {
namespace {

constexpr double panel_width = 340;
constexpr double panel_height = 265;
constexpr double left = 68;
constexpr double right = panel_width - 14;
constexpr double top = 30;
constexpr double bottom = panel_height - 46;

// Okabe and Ito's palette.
std::string_view colour_of(int index) {
  constexpr std::array palette{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                               "#e69f00", "#56b4e9", "#7b3294", "#8c510a"};
  if (index < 0) return index == black ? "#000000" : "#999999";
  return palette[static_cast<std::size_t>(index) % palette.size()];
}

std::string label_at(double x, double y, std::string_view text, std::string_view attributes) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" {}>{}</text>)", x, y, attributes, escape(text));
}

/// At most this many characters of UTF-8.
std::string shortened(const std::string& text, std::size_t most) {
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((static_cast<unsigned char>(text[i]) & 0xc0U) != 0x80U) starts.push_back(i);
  }
  return starts.size() <= most ? text : text.substr(0, starts[most - 1]) + "…";
}

std::string segment(double x1, double y1, double x2, double y2, std::string_view attributes) {
  if (!std::isfinite(x1 + y1 + x2 + y2)) return "";
  return fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" {}/>)", x1, y1, x2, y2, attributes);
}

std::string stroke_of(const Series& series) {
  return fmt::format(R"(fill="none" stroke="{}" stroke-width="1.8"{})", colour_of(series.colour),
                     series.mark == Mark::dashed ? R"( stroke-dasharray="5 3")" : "");
}

bool has_points(const Series& s) {
  return s.mark == Mark::points || s.mark == Mark::line_and_points;
}

std::string dot(double x, double y, const Series& series) {
  if (!std::isfinite(x + y)) return "";
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}"/>)", x, y,
                     series.x.size() > 40 ? 1.7 : 3, colour_of(series.colour));
}

std::string draw(const Series& series, const Scale& x, const Scale& y) {
  const auto points = [&](const Values& values, bool reversed) {
    std::string list;
    for (std::size_t k = 0; k < values.size(); ++k) {
      const std::size_t i = reversed ? values.size() - 1 - k : k;
      if (std::isfinite(x(series.x[i]) + y(values[i])))
        list += fmt::format("{:.1f},{:.1f} ", x(series.x[i]), y(values[i]));
    }
    return list;
  };
  std::string out;
  if (!series.lower.empty() && !has_points(series)) {
    out += fmt::format(R"(<polygon points="{}{}" fill="{}" opacity="0.18"/>)",
                       points(series.lower, false), points(series.upper, true),
                       colour_of(series.colour));
  }
  if (series.mark != Mark::points)
    out += fmt::format(R"(<polyline points="{}" {}/>)", points(series.y, false), stroke_of(series));
  if (!has_points(series)) return out;
  const std::string bar = fmt::format(R"(stroke="{}" opacity="{}")", colour_of(series.colour),
                                      series.x.size() > 40 ? 0.2 : 1);
  for (std::size_t i = 0; i < series.x.size(); ++i) {
    const double at = x(series.x[i]);
    if (!series.lower.empty()) out += segment(at, y(series.lower[i]), at, y(series.upper[i]), bar);
    out += dot(at, y(series.y[i]), series);
  }
  return out;
}

std::string draw(const Panel& panel) {
  Values xs;
  Values ys;
  for (const Series& s : panel.series) {
    xs.insert(xs.end(), s.x.begin(), s.x.end());
    for (const Values* values : {&s.y, &s.lower, &s.upper})
      ys.insert(ys.end(), values->begin(), values->end());
  }
  const Scale x(panel.x, xs, left, right);
  const Scale y(panel.y, ys, bottom, top);
  constexpr std::string_view grid = R"(stroke="#e6e6e6")";
  std::string out;
  for (const auto& [value, label] : x.ticks()) {
    out += segment(x(value), top, x(value), bottom, grid) +
           label_at(x(value), bottom + 15, label, R"(text-anchor="middle" font-size="10.5")");
  }
  for (const auto& [value, label] : y.ticks()) {
    out += segment(left, y(value), right, y(value), grid) +
           label_at(left - 5, y(value) + 3.5, label, R"(text-anchor="end" font-size="10.5")");
  }
  // A nested viewport clips the data to the frame.
  const std::string frame =
      fmt::format(R"(x="{}" y="{}" width="{}" height="{}")", left, top, right - left, bottom - top);
  out += fmt::format(R"(<svg {} viewBox="{} {} {} {}">)", frame, left, top, right - left,
                     bottom - top);
  for (const Series& series : panel.series) out += draw(series, x, y);
  out += fmt::format(R"(</svg><rect {} fill="none" stroke="#555555"/>)", frame);
  return out +
         label_at((left + right) / 2, top - 10, shortened(panel.title, 44),
                  R"(text-anchor="middle" font-weight="bold")") +
         label_at((left + right) / 2, bottom + 33, shortened(panel.x.label, 44),
                  R"(text-anchor="middle")") +
         label_at(-(top + bottom) / 2, 16, shortened(panel.y.label, 40),
                  R"x(text-anchor="middle" transform="rotate(-90)")x");
}

/// Flows the labelled series into lines, and moves `y` below them.
std::string legend(const std::vector<Panel>& panels, double width, double& y) {
  std::set<std::string> seen{""};
  std::string out;
  double x = width;
  for (const Panel& panel : panels) {
    for (const Series& series : panel.series) {
      if (!seen.insert(series.label).second) continue;
      const double length = 44 + 6.6 * static_cast<double>(series.label.size());
      if (x + length > width) std::tie(x, y) = std::pair(left, y + 18);
      if (series.mark != Mark::points) out += segment(x, y - 10, x + 22, y - 10, stroke_of(series));
      if (has_points(series)) out += dot(x + 11, y - 10, series);
      out += label_at(x + 27, y - 6, series.label, "");
      x += length;
    }
  }
  return out;
}

std::string document(const std::string& body, double width, double height) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="Helvetica, Arial, sans-serif" font-size="12">)"
      R"(<rect width="{0}" height="{1}" fill="white"/>)"
      "\n{2}</svg>\n",
      width, height + 6, body);
}

}  // namespace

std::string ranked(const Panel& panel) {
  constexpr double first = 128;
  constexpr double pitch = 19;
  const std::vector<std::string>& names = panel.y.names;
  const double end = top + pitch * static_cast<double>(names.size());
  Values all{0};
  for (const Series& s : panel.series) {
    for (const Values* values : {&s.y, &s.lower, &s.upper})
      all.insert(all.end(), values->begin(), values->end());
  }
  const Scale x(panel.x, all, first, right);
  std::string out = label_at(panel_width / 2, top - 10, shortened(panel.title, 44),
                             R"(text-anchor="middle" font-weight="bold")");
  const std::vector<Scale::Tick> ticks = x.ticks();
  for (std::size_t i = 0; i < ticks.size(); ++i) {
    const auto& [value, label] = ticks[i];
    out += segment(x(value), top, x(value), end,
                   value == 0 ? R"(stroke="#555555")" : R"(stroke="#e6e6e6")");
    if (i % 2 == 0 || ticks.size() < 5)
      out += label_at(x(value), end + 14, label, R"(text-anchor="middle" font-size="10.5")");
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    const double middle = top + pitch * (static_cast<double>(i) + 0.5);
    out += label_at(first - 6, middle + 4, shortened(names[i], 19),
                    R"(text-anchor="end" font-size="11")");
    for (std::size_t k = 0; k < panel.series.size(); ++k) {
      const Series& s = panel.series[k];
      const double y =
          middle +
          14 * ((static_cast<double>(k) + 0.5) / static_cast<double>(panel.series.size()) - 0.5);
      const std::string stroke = fmt::format(R"(stroke="{}" stroke-width="{}")",
                                             colour_of(s.colour), s.lower.empty() ? 12 : 1.5);
      out += s.lower.empty()
                 ? segment(x(0), y, x(s.y[i]), y, stroke)
                 : segment(x(s.lower[i]), y, x(s.upper[i]), y, stroke) + dot(x(s.y[i]), y, s);
    }
  }
  out += label_at((first + right) / 2, end + 31, shortened(panel.x.label, 36),
                  R"(text-anchor="middle")");
  double height = end + 40;
  out += legend({panel}, panel_width, height);
  return document(out, panel_width, height);
}

std::string svg(const std::vector<Panel>& panels, int columns) {
  std::string body;
  double height = 0;
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const std::size_t row = i / columns;
    height = static_cast<double>(row + 1) * panel_height;
    body += fmt::format(R"x(<g transform="translate({} {})">{}</g>)x"
                        "\n",
                        static_cast<double>(i % columns) * panel_width, height - panel_height,
                        draw(panels[i]));
  }
  const double width = columns * panel_width;
  body += legend(panels, width, height);
  return document(body, width, height);
}

std::string escape(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      out += fmt::format("&#{};", static_cast<int>(c));
    } else {
      out += static_cast<unsigned char>(c) < 32 ? ' ' : c;
    }
  }
  return out;
}

Values linspace(double from, double to, int count) {
  Values values(count);
  for (int i = 0; i < count; ++i) values[i] = from + (to - from) * i / (count - 1);
  return values;
}

}  // namespace gvi::plot

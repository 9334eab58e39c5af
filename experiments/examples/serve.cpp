// Loads a file from `gvi fit`, and answers two requests at once. Usage: MODEL DATA

#include <future>
#include <gvi/models/model.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL DATA\n";
    return 2;
  }
  const gvi::Model model = gvi::Model::load(argv[1]);
  const gvi::Table rows = gvi::read_table(argv[2]);
  auto mean = std::async(std::launch::async, [&] { return model.predict(rows).mean(); });
  const auto [lower, upper] = model.predict(rows).interval(0.9);
  std::cout << "first row: " << mean.get()[0][0].item<double>() << ", 90% between "
            << lower[0][0].item<double>() << " and " << upper[0][0].item<double>() << '\n';
}

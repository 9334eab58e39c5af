#include "program.hpp"

int main() {
  at::set_num_threads(1);
  torch::manual_seed(0);
  use_modules();
  use_samplers();
  use_gps();
  use_models();
}

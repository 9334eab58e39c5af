#include "program.hpp"

int main() {
  at::set_num_threads(1);
  const gvi::RandomScope scope(1);
  use_pieces();
  use_training();
  use_tables();
}

#include <gvi/data/table.hpp>

int main() { return gvi::Table::from_text("x,y\n1,2\n").rows() == 1 ? 0 : 1; }

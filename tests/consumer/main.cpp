double train_and_score();

int main() { return train_and_score() < 0.3 ? 0 : 1; }

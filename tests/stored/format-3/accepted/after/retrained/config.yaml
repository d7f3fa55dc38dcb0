date: 2026-01-01
mean: [0.485, 1.0]
names: {0: cat}

stages:
  - read: {source: tables/films.parquet, label: ratings, categorical: [film]}
  - transform:
      columns: {age: year - released}
      filter: year < 2016
  - split: {folds: 3, time: year}
  - tune: {objective: quantile, alpha: [0.1, 0.5, 0.9], trials: 3, max_trees: 300}
  - evaluate: {source: tables/films.parquet, filter: year = 2016}
  - export: out/demand/
  - score: {source: tables/films.parquet, output: out/forecasts/, keep: [film, year]}

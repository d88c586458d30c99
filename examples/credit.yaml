stages:
  - read:
      source: tables/loans.parquet
      exclude: [loan, issued, emp_title, balance, paid_*]
  - transform:
      label: {bad: "loan_status NOT IN ('Current', 'Fully Paid')"}
      columns: {burden: 12 * installment / annual_income}
      filter: issued < DATE '2018-03-01'
  - split: {where: issued >= DATE '2018-02-01'}
  - tune: {objective: binary, trials: 4, max_trees: 300, monotone_constraints: {burden: 1}}
  - evaluate:
      source: tables/loans.parquet
      filter: issued >= DATE '2018-03-01'
      metric: [auc, ks, brier]
      by: grade
      require: {auc: 0.6}
      baseline: out/credit/
  - export: out/credit/
  - score: {source: tables/loans.parquet, output: out/reasons/, keep: [loan], explain: 3}

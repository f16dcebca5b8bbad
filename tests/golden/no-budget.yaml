name: Money that no budget bounds does not go
budgets: []
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [NO_BUDGET], executions: 0}

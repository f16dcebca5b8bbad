name: A provider error keeps the money reserved until a person settles it
budgets:
  - {per: agent, window: day, limit: "800 KES"}
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    id: rent
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: error}
    expect: {decision: allow, state: unknown, codes: [OUTCOME_UNKNOWN], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 400, currency: KES, payee: "+254722000111", idempotency_key: invoice-2}
    expect: {decision: block, state: blocked, codes: [BUDGET_EXHAUSTED], executions: 0, status: 402}
  - settle: rent
    as: succeeded
    expect: {decision: allow, state: succeeded, codes: [SETTLED], executions: 0}
  - call: sandbox_balance
    arguments: {wallet: "+254712345678"}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, result: {balance: "500 KES"}}

name: A spent budget stops payments until local midnight, and not reads
budgets:
  - {per: agent, window: day, limit: "1,000 KES"}
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 1000, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 1, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: block, state: blocked, codes: [BUDGET_EXHAUSTED], executions: 0, status: 402}
  - call: sandbox_quote
    arguments: {amount: 100}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
  - wait: 11h 59m 59s
  - call: sandbox_pay
    arguments: {amount: 1, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: block, state: blocked, codes: [BUDGET_EXHAUSTED], executions: 0, status: 402}
  - wait: 1s
  - call: sandbox_pay
    arguments: {amount: 1, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}

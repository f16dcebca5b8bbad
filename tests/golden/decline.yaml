name: A decline gives its money back
budgets:
  - {per: agent, window: day, limit: "800 KES"}
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 800, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: decline}
    expect: {decision: allow, state: failed, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 800, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}

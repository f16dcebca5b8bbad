name: A pending payment that fails verification gives its money back
budgets:
  - {per: agent, window: day, limit: "800 KES"}
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    id: rent
    arguments: {amount: 800, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: bounce}
    expect: {decision: allow, state: pending, codes: [], executions: 1}
  - wait: 10s
    expect: {reads: 1}
  - show: rent
    expect: {decision: allow, state: failed, codes: [SETTLED], executions: 0}
  - call: sandbox_pay
    arguments: {amount: 800, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}

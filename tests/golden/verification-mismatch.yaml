name: Verification fails when the provider reports another amount
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    id: rent
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: mismatch}
    expect: {decision: allow, state: pending, codes: [], executions: 1}
  - wait: 10s
    expect: {reads: 1}
  - show: rent
    expect: {decision: allow, state: unknown, codes: [STATUS_MISMATCH], executions: 0}

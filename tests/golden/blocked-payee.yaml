name: A blocked payee is blocked in any spelling
blocked_payees: ["+254700000666"]
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "0700 000 666", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [PAYEE_BLOCKED], executions: 0}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "254700000666", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [PAYEE_BLOCKED], executions: 0}
